"""Requests for access: a member's two pages, and the admin's cards in the review queue."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.core.paginator import Page
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _

from reach_base.pages.display import badge, moment, tool_url
from reach_base.pages.forms import LongTextField, SelectField, TextField, add_problems
from reach_base.pages.views import make_form, paginate, render_page, require
from reach_base.problems import InvalidInput
from reach_site.console.access.callers import impact_of, why_still_refused
from registry.access import keys
from registry.access.ownership import catalogued_capabilities
from registry.admin.base import author_of, person_of, report_outcome
from registry.admin.drafts import stage_badge
from registry.admin.fields import named_choices
from registry.lifecycle import access_requests
from registry.lifecycle.stages import STAGE_OF_STATE
from registry.models import AccessRequest, Capability
from registry.roles import is_admin, sees_everything
from registry.snapshot import Snapshot, current_snapshot

PAGE_SIZE = 20
CARDS_A_PAGE = 10
_TONES = {"pending": "in_review", "granted": "approved", "declined": "rejected"}


def ask_page(request: HttpRequest, name: str) -> HttpResponse:
    person = person_of(request)
    tool = get_object_or_404(catalogued_capabilities(person), name=name)
    fields = {
        "agent": TextField(
            label=_("Agent"),
            max_length=access_requests.MAX_AGENT_LENGTH,
            help_text=_("Its name, or what you call it. The admin picks the exact one."),
        ),
        "purpose": LongTextField(label=_("What it is for"), max_length=access_requests.MAX_PURPOSE_LENGTH),
    }
    fields["agent"].widget.attrs["list"] = "known-agents"
    form = make_form(request, fields)
    if form.is_valid():
        try:
            access_requests.ask_for_access(person, tool.name, **form.cleaned_data)
        except InvalidInput as error:
            add_problems(form, error.problems)
        else:
            messages.success(request, _("Your request is in review. The answer will appear here."))
            return redirect("access-requests")
    # Only the names that the person can read elsewhere.
    agents = (
        current_snapshot().agents
        if sees_everything(person)
        else {agent.name for agent, _user in keys.personal_choices(person)}
    )
    title = _("Ask for access to %(tool)s") % {"tool": tool}
    return render_page(request, "reviews/ask.html", title, tool=tool, form=form, agents=sorted(agents))


def own_requests(request: HttpRequest) -> HttpResponse:
    person = person_of(request)
    if request.method == "POST":
        try:
            access_requests.withdraw_request(person, _number(request, "withdraw"))
            messages.success(request, _("Withdrawn."))
        except InvalidInput as error:
            messages.error(request, str(error))
        return redirect(request.get_full_path())
    page = paginate(request, person.access_requests.select_related("capability"), PAGE_SIZE)
    rows = [
        (each, badge(_TONES.get(each.status, ""), each.get_status_display()), moment(each.requested_at))
        for each in page
    ]
    return render_page(request, "reviews/own_requests.html", _("My requests"), page=page, rows=rows)


def decide_request(request: HttpRequest) -> None:
    """Grant or decline the posted request. Raises `InvalidInput`."""
    require(is_admin(request.user))
    author, number = author_of(request), _number(request, "access_request")
    if "grant" not in request.POST:
        access_requests.decline_request(author, number, request.POST.get("answer", "").replace("\r\n", "\n"))
        messages.success(request, _("Declined. Whoever asked can read your reason."))
        return
    agent = request.POST.get("agent", "")
    outcome = access_requests.grant_request(author, number, agent, _number(request, "version"))
    tool = Capability.objects.get(access_requests=number).name
    messages.success(request, _("Granted %(tool)s to %(agent)s.") % {"tool": tool, "agent": agent})
    outcome.notes += why_still_refused([agent], [tool])
    report_outcome(request, outcome)


def request_cards(request: HttpRequest, snapshot: Snapshot) -> tuple[list[dict[str, Any]], Page[AccessRequest]]:
    """Return one page of waiting requests, oldest first. Only admins get any."""
    waiting = access_requests.pending_requests() if is_admin(request.user) else AccessRequest.objects.none()
    page = paginate(request, waiting.select_related("person", "capability").order_by("pk"), CARDS_A_PAGE, "requests")
    return [_card(request, each, snapshot) for each in page], page


def _card(request: HttpRequest, asked: AccessRequest, snapshot: Snapshot) -> dict[str, Any]:
    tool = asked.capability
    typed = request.POST.dict() if request.POST.get("access_request") == str(asked.pk) else {}
    named = next((name for name in snapshot.agents if name.lower() == asked.agent.lower()), "")
    form = forms.Form(initial={"agent": named} | typed, auto_id=f"request-{asked.pk}-%s", use_required_attribute=False)
    form.fields = {
        "agent": SelectField(
            label=_("Grant it to"),
            choices=[("", _("Choose an agent")), *named_choices(snapshot.agents)],
            required=False,
        ),
        "answer": LongTextField(
            label=_("Why not"), required=False, rows=1, help_text=_("Needed to decline. The member sees it.")
        ),
    }
    entry = snapshot.capabilities.get(tool.name)
    return {
        "asked": asked,
        "at": moment(asked.requested_at),
        "url": tool_url(tool.name),
        "badges": [
            stage_badge(STAGE_OF_STATE[tool.state]),
            badge(tool.action, tool.get_action_display()),
            badge("", tool.get_sensitivity_display()),
        ],
        "impact": impact_of(snapshot, tool.name, entry) if entry and not entry.flow else None,
        "form": form,
    }


def _number(request: HttpRequest, field: str) -> int:
    text = request.POST.get(field, "")
    if not (text.isdecimal() and len(text) < 19):
        raise BadRequest
    return int(text)
