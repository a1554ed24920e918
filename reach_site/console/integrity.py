"""The integrity page, with the history's faults and retention, and the pages that show a payload or erase a user."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.timesince import timesince
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from audit.history import chain, verification
from audit.history.faults import nearest_entry_id
from audit.models import Entry, FoundFault, RequestedCheck, Verification
from reach_base.pages.base import Line
from reach_base.pages.display import badge, call_link, lines, link, moment, page_url, shown, side_by_side
from reach_base.pages.forms import TextField, problems_on
from reach_base.pages.views import make_form, paginate, render_form, render_page, render_sections, require, wants_json
from registry.admin.base import author_of, person_of
from registry.roles import is_admin, sees_everything
from routing.calls.interventions import open_payload
from routing.calls.request import ID
from routing.calls.retention.erasure import Erased, erase_user

MAX_REASON_LENGTH = 500
FAULTS_A_PAGE = 50
FRESH_FOR = timedelta(minutes=1)


def integrity(request: HttpRequest) -> HttpResponse:
    require(sees_everything(request.user))
    if request.method == "POST":
        if not verification.request_check(request.user.get_username()):
            messages.info(request, _("A check is already under way."))
        return redirect("integrity")
    context = _findings(request)
    if wants_json(request):
        html = render_to_string("console/verification.html", context, request)
        return JsonResponse({"html": html, "news": context["news"], "token": get_token(request)})
    buttons = [(_("Open a payload"), reverse("payload"))]
    if is_admin(request.user):
        buttons.append((_("Erase an end user"), reverse("erasure")))
    context |= {"buttons": buttons, "retention": list(_retention())}
    return render_page(request, "console/integrity.html", _("Integrity and privacy"), **context)


def payload(request: HttpRequest) -> HttpResponse:
    require(sees_everything(request.user))
    fields = {
        "task_id": TextField(label=_("Task id"), max_length=32),
        "reason": TextField(label=_("Reason"), required=False, max_length=MAX_REASON_LENGTH),
    }
    form = make_form(request, fields, {"task_id": request.GET.get("task_id", "")})
    if form.is_valid():
        with problems_on(form):
            parts = open_payload(person_of(request), **form.cleaned_data)
            labels = {"params": _("Parameters"), "purpose": _("Purpose"), "result": _("Result"), "error": _("Error")}
            found = [Line(label=_("Task"), value=call_link(form.cleaned_data["task_id"]))]
            found += [Line(label=labels[name], value=shown(part)) for name, part in parts.items() if part is not None]
            notice = _("This is not redacted. The history says that you opened it.")
            return render_sections(request, _("Full payload"), [(None, found)], notices=[notice])
    notice = _("This shows a call's parameters and result in full, without redaction. The history will record it.")
    return render_form(request, _("Open a payload"), form, notice, _("Open a payload"))


def erasure(request: HttpRequest) -> HttpResponse:
    require(is_admin(request.user))
    exactly: dict[str, Any] = {"max_length": ID["maxLength"], "strip": False}
    fields = {
        "user_id": TextField(label=_("User id"), help_text=_("Exactly as calls name the end user."), **exactly),
        "again": TextField(label=_("User id again"), **exactly),
    }
    form = make_form(request, fields)  # No initial values, so a link cannot fill in whom to erase.
    if form.is_valid() and form.cleaned_data["again"] != form.cleaned_data["user_id"]:
        form.add_error("again", _("The two ids differ."))
    if form.is_valid():
        with problems_on(form):
            erased = erase_user(author_of(request), form.cleaned_data["user_id"])
            return render_sections(request, _("The erasure is done"), [(None, list(_erased(erased)))])
    notice = _(
        "This removes the user's calls with their payloads and approvals, and takes their id and summaries out of "
        "the history. It cannot be undone, and does not reach backups or exports."
    )
    return render_form(request, _("Erase an end user"), form, notice, _("Erase an end user"))


def _findings(request: HttpRequest) -> dict[str, Any]:
    """Return the part of the page that its script updates. `news` is what a screen reader announces."""
    check, state = RequestedCheck.objects.first(), verification.current_state()
    page = paginate(request, verification.standing_faults(), FAULTS_A_PAGE)
    tone, verdict, detail = _verdict(state, check, page.paginator.count)
    found = [Line(label=_("Result"), value=side_by_side(badge(tone, verdict), detail))]
    if check:
        found.append(Line(label=_("Check on demand"), value=_progress(check)))
    return {
        "verification": [*found, *_verification(state)],
        "faults": [(fault.text, _entry_link(fault)) for fault in page],
        "page": page,
        "news": verdict,
    }


def _verdict(state: Verification, check: RequestedCheck | None, fault_count: int) -> tuple[str, str, str]:
    """Return the result's colour, name and detail. Only a recent Check now is green, as an older one may be stale."""
    if fault_count:
        return "invalid", _("Does not verify"), ngettext("%d fault", "%d faults", fault_count) % fault_count
    now = timezone.now()
    if check and check.finished_at is None:
        return "running", _("Checking"), _("No fault found so far.")
    if check and check.finished_at and not check.failure and now - check.finished_at < FRESH_FOR:
        return "valid", _("No fault found"), _("Checked just now.")
    if (since := state.all_checked_since) is None:
        return "", _("Not checked yet"), ""
    detail = _("as of {at}, {age} ago. A change made since then may not show until you check again.")
    return "", _("No fault found"), format_html(detail, at=moment(since), age=timesince(since, now, depth=1))


def _progress(check: RequestedCheck) -> str:
    asked = format_html(_("Asked for by {name} at {at}."), name=check.requested_by, at=moment(check.requested_at))
    if check.failure:
        return lines([side_by_side(badge("failed", _("Not finished")), check.failure), asked])
    if check.last is None:
        bar, text = format_html('<progress aria-label="{}"></progress>', _("Progress")), _("Starting…")
        return lines([side_by_side(bar, text), asked])
    total = max(0, check.last - check.first + 1)
    done = min(total, max(0, check.reached - check.first + 1))
    text = _("%(done)s of %(total)s entries checked.") % {"done": f"{done:,}", "total": f"{total:,}"}
    if check.finished_at:
        return lines([side_by_side(_("Finished:"), text), asked])
    bar = format_html('<progress aria-label="{}" value="{}" max="{}"></progress>', _("Progress"), done, total)
    return lines([side_by_side(bar, text), asked])


def _entry_link(fault: FoundFault) -> str:
    entry_id = fault.entry_id or nearest_entry_id(fault.position)
    text = _("Open the entry") if fault.entry_id else _("Open the nearest entry")
    opener = link(page_url(Entry, "change", entry_id), text) if entry_id else ""
    if fault.part == FoundFault.Part.GIVEN_FILE:
        return side_by_side(opener, _("Only “reach audit verify --checkpoints” can check this again."))
    return opener


def _verification(state: Verification) -> Iterator[Line]:
    head = chain.current_head()
    yield Line(label=_("Last check of any part"), value=shown(state.checked_at))
    yield Line(label=_("Sealed"), value=shown(str(head) if head.position else None))
    yield Line(label=_("Waiting to be sealed"), value=Entry.objects.filter(position=None).count())
    no_file = _("None is configured. Set REACH_CHECKPOINT_FILE, so that a rollback of the database shows.")
    yield Line(label=_("Checkpoint file"), value=shown(str(settings.REACH_CHECKPOINT_FILE or no_file)))
    yield Line(label=_("To be sure"), value=_("Run “reach audit verify”. This page itself comes from the database."))


def _retention() -> Iterator[Line]:
    history_days = settings.REACH_HISTORY_DAYS
    kept = _("%d days") % history_days if history_days else _("No limit")
    yield Line(label=_("Entries, and payloads of writes"), value=kept)
    yield Line(label=_("Reads and timelines"), value=_("%d days") % settings.REACH_READ_DAYS)
    presets = [name.replace("_", " ") for name in settings.REACH_REDACT]
    yield Line(label=_("Redacted in entries"), value=", ".join([_("sensitive fields"), _("secrets"), *presets]))


def _erased(erased: Erased) -> Iterator[Line]:
    yield Line(label=_("Entries erased from"), value=erased.entries)
    yield Line(label=_("Calls removed"), value=erased.calls)
    if erased.still_named_by:
        advice = _("Remove these, then erase again:")
        yield Line(label=_("Still in the configuration"), value=lines([advice, *erased.still_named_by]))
