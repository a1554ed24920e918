import re
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Case, When
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from audit.admin.display import badge, moment
from audit.admin.forms import LongTextField
from reach_base.problems import InvalidInput
from reach_site.console.reviews.impact import impact_of
from registry.admin.base import author_of, person_of
from registry.admin.diffs import diff_table, plain_text, report_rest
from registry.admin.proposals import request_of
from registry.author import Author
from registry.kinds import KINDS
from registry.proposals import publishing
from registry.proposals.review import Review, reviews_of
from registry.proposals.scope import reviewable
from registry.publishers import published_by
from registry.roles import is_admin
from registry.snapshot import Snapshot, current_snapshot

PAGE_SIZE = 100
_CHOICE = re.compile(r"([0-9]{1,18}):([0-9a-f]{32})")


def may_review(request: HttpRequest) -> bool:
    return is_admin(request.user) or bool(published_by(person_of(request)))


def review_queue(request: HttpRequest) -> HttpResponse:
    if not may_review(request):
        raise PermissionDenied
    author = author_of(request)
    if request.method == "POST":
        try:
            _decide(request, author)
            return redirect(request.get_full_path())
        except InvalidInput as error:
            for problem in error.problems:
                messages.error(request, capfirst(str(problem)))
    # What others build on comes first, so that it is never on a later page.
    order = Case(*(When(section=section, then=rank) for rank, section in enumerate(KINDS)))
    waiting = reviewable(person_of(request)).order_by(order, "name")
    concerned = list(waiting.values_list("pk", "services"))
    service = request.GET.get("service", "")
    ids = [pk for pk, services in concerned if not service or service in services]
    page = Paginator(ids, PAGE_SIZE).get_page(request.GET.get("page"))
    snapshot = current_snapshot()
    cards = [_card(review, author, snapshot) for review in reviews_of(waiting.filter(pk__in=list(page)))]
    form = forms.Form(initial={"reason": request.POST.get("reason", "")})
    form.fields = {
        "reason": LongTextField(
            label=_("Reason"), required=False, rows=2, help_text=_("Needed to decline. The owner sees it.")
        )
    }
    context = {
        "title": _("Reviews"),
        "cards": cards,
        "routine": [card["choice"] for card in cards if not (card["refusal"] or card["review"].concerns)],
        # A tick is kept only for what is still exactly as it was shown.
        "ticked": request.POST.getlist("chosen"),
        "page": page,
        "service": service,
        "services": sorted({name for _pk, services in concerned for name in services}),
        "reason": form["reason"],
        "is_admin": author.is_admin,
    }
    return TemplateResponse(request, "reviews/queue.html", admin.site.each_context(request) | context)


def _decide(request: HttpRequest, author: Author) -> None:
    seen = {}
    for choice in request.POST.getlist("routine" if "publish_routine" in request.POST else "chosen"):
        if not (match := _CHOICE.fullmatch(choice)):
            raise BadRequest
        seen[int(match[1])] = match[2]
    if "decline" in request.POST:
        publishing.decline(author, seen, request.POST.get("reason", "").replace("\r\n", "\n"))
        messages.success(request, ngettext("Declined %d proposal.", "Declined %d proposals.", len(seen)) % len(seen))
    elif request.POST.keys() & {"publish", "publish_routine"}:
        outcome = publishing.publish(author, seen)
        messages.success(request, ngettext("Published %d proposal.", "Published %d proposals.", len(seen)) % len(seen))
        report_rest(request, outcome)
    else:
        raise BadRequest


def _card(review: Review, author: Author, snapshot: Snapshot) -> dict[str, Any]:
    proposal = review.proposal
    tone = "deleted" if review.after is None else "changed" if review.before else "created"
    return {
        "review": review,
        "choice": f"{proposal.pk}:{review.token}",
        "badge": badge(tone, request_of(proposal)),
        "at": moment(proposal.proposed_at),
        "refusal": review.refusal(author),
        "needs": [
            each for each in review.needs if each.section != "credentials" or not (each.document and review.after)
        ],
        "difference": diff_table(KINDS[proposal.section], review.before, review.after),
        # The difference leaves out a request that stays as it is, and a reviewer needs that to judge the rest.
        "routes": plain_text(review.after["endpoint_config"])
        if review.capability and review.before and review.after
        else "",
        "impact": impact_of(snapshot, proposal.name, review.capability) if proposal.section == "capabilities" else None,
    }
