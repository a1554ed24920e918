"""The review queue, where proposals are published or sent back, and members' requests for access."""

import re
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.core.paginator import Page
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from reach_base.pages.display import badge, moment, tool_url
from reach_base.pages.forms import (
    LongTextField,
    SelectField,
    TextField,
    TicksField,
    problems_as_message,
    problems_on,
)
from reach_base.pages.views import make_form, paginate, render_page, require
from reach_base.problems import InvalidInput
from reach_site.console.access.callers import impact_of, why_still_refused
from registry.access import keys
from registry.access.approvers import published_by
from registry.access.ownership import catalogued_capabilities
from registry.admin.base import MAX_LISTED, author_of, person_of, report_outcome, some_of
from registry.admin.differences import Labeller, diff_table, field_table
from registry.admin.drafts import stage_badge
from registry.admin.fields import named_choices
from registry.admin.proposals import request_of
from registry.lifecycle import access_requests, publishing
from registry.lifecycle.review import Review, reviews_of
from registry.lifecycle.stages import STAGE_OF_STATE
from registry.manifests.kinds import KINDS
from registry.models import AccessRequest, Capability, Proposal, ProposalService
from registry.proposals import entries
from registry.proposals.scope import reviewable
from registry.roles import Author, is_admin, sees_everything
from registry.snapshot import Snapshot, current_snapshot

# The first is the default. With the last, a form stays under Django's limit of a thousand fields.
PAGE_SIZES = (20, 100, 500)
_CHOICE = re.compile(r"([0-9]{1,18}):([0-9a-f]{32})")

PAGE_SIZE = 20
CARDS_A_PAGE = 10
_TONES = {"pending": "in_review", "granted": "approved", "declined": "rejected"}


def may_review(request: HttpRequest) -> bool:
    return is_admin(request.user) or bool(published_by(person_of(request)))


def count_to_review(request: HttpRequest) -> tuple[int, int]:
    """Count the proposals and the requests for access that wait for this person."""
    return reviewable(person_of(request)).count(), access_requests.pending_requests().count() if is_admin(
        request.user
    ) else 0


def review_queue(request: HttpRequest) -> HttpResponse:
    require(may_review(request))
    author = author_of(request)
    if request.method == "POST":
        try:
            if "access_request" in request.POST:
                decide_request(request)
            else:
                _decide(request, author)
            return redirect(request.get_full_path())
        except InvalidInput as error:
            for problem in error.problems[:MAX_LISTED]:
                messages.error(request, capfirst(str(problem)))
    query = request.GET.get("q", "").strip()
    size = next((each for each in PAGE_SIZES if str(each) == request.GET.get("size")), PAGE_SIZES[0])
    waiting = _matching(reviewable(person_of(request)), query)
    # Services, credentials, capabilities: what others build on comes first, so that it is never on a later page.
    ids = waiting.order_by("-section", "name").values_list("pk", flat=True)
    page = paginate(request, ids, size)
    snapshot = current_snapshot()
    reviews = reviews_of(entries.pending().filter(pk__in=list(page)))
    brought = _count_dependents(reviews)
    labellers = {section: Labeller(KINDS[section]) for section in {review.proposal.section for review in reviews}}
    cards = [_card(each, author, snapshot, labellers) | {"brings": brought.get(each.proposal.pk)} for each in reviews]
    requests, requests_page = request_cards(request, snapshot)
    may_grant = author.is_admin and snapshot.agents and any(review.capability for review in reviews)
    context = {
        "cards": cards,
        "routine": _without_warnings(cards),
        # A tick is kept only for what is still exactly as it was shown.
        "ticked": request.POST.getlist("chosen"),
        "page": page,
        "query": query,
        "size": size,
        "sizes": PAGE_SIZES,
        "form": _decision_form(request, list(snapshot.agents) if may_grant else []),
        "requests": requests,
        "requests_page": requests_page,
        "is_admin": author.is_admin,
    }
    return render_page(request, "reviews/queue.html", _("Reviews"), **context)


def _matching(waiting: QuerySet[Proposal], query: str) -> QuerySet[Proposal]:
    if not query:
        return waiting
    of_service = ProposalService.objects.filter(name=query).values("proposal")
    return waiting.filter(Q(name__icontains=query) | Q(pk__in=of_service))


def _decision_form(request: HttpRequest, agents: list[str]) -> forms.Form:
    form = forms.Form(initial={"reason": request.POST.get("reason", ""), "grant_to": request.POST.getlist("grant_to")})
    help_text = _("Needed to request changes. The work goes back to its owner with this, to fix and send again.")
    form.fields["reason"] = LongTextField(label=_("Reason"), required=False, rows=2, help_text=help_text)
    if agents:
        form.fields["grant_to"] = TicksField(choices=named_choices(agents), required=False)
    return form


def _count_dependents(reviews: list[Review]) -> dict[int, int]:
    """Count, for each new service, the other proposals that would go back to their owner with it."""
    unpublished = (review.proposal for review in reviews if not review.row)
    new = {proposal.name: proposal.pk for proposal in unpublished if proposal.section == "services"}
    rows = ProposalService.objects.filter(name__in=new, proposal__status=Proposal.Status.PENDING)
    return {new[name]: count - 1 for name, count in rows.values_list("name").annotate(Count("pk"))}


def _without_warnings(cards: list[dict[str, Any]]) -> list[str]:
    """Return the proposals that have no warning and depend on none that has."""
    plain = {card["review"].proposal.pk: card for card in cards if not (card["refusal"] or card["review"].concerns)}
    while stuck := [pk for pk, card in plain.items() if any(each.pk not in plain for each in card["needs"])]:
        for pk in stuck:
            del plain[pk]
    return [card["choice"] for card in plain.values()]


def _decide(request: HttpRequest, author: Author) -> None:
    seen = {}
    routine = request.POST.get("routine", "").split()
    for choice in routine if "publish_routine" in request.POST else request.POST.getlist("chosen"):
        if not (match := _CHOICE.fullmatch(choice)):
            raise BadRequest
        seen[int(match[1])] = match[2]
    if "decline" in request.POST:
        back = publishing.request_changes(author, seen, request.POST.get("reason", "").replace("\r\n", "\n"))
        text = ngettext(
            "Changes requested on %(count)d proposal: %(names)s.",
            "Changes requested on %(count)d proposals: %(names)s.",
            len(back),
        )
        messages.success(request, text % {"count": len(back), "names": some_of(back)})
    elif request.POST.keys() & {"publish", "publish_routine"}:
        _publish(request, author, seen)
    else:
        raise BadRequest


def _publish(request: HttpRequest, author: Author, seen: dict[int, str]) -> None:
    agents = request.POST.getlist("grant_to")
    outcome = publishing.publish(author, seen, agents)
    messages.success(request, ngettext("Published %d proposal.", "Published %d proposals.", len(seen)) % len(seen))
    published = Proposal.objects.filter(pk__in=seen, section="capabilities", document__isnull=False).order_by("name")
    tools = list(published.values_list("name", flat=True))
    if agents and tools:
        text = _("Granted %(tool)s to %(agent)s.")
        messages.success(request, text % {"tool": some_of(tools), "agent": some_of(agents)})
        outcome.notes += why_still_refused(agents, tools)
    report_outcome(request, outcome)


def _card(review: Review, author: Author, snapshot: Snapshot, labellers: dict[str, Labeller]) -> dict[str, Any]:
    proposal, labeller = review.proposal, labellers[review.proposal.section]
    tone = "deleted" if review.after is None else "changed" if review.before else "created"
    needs = [each for each in review.needs if each.section != "credentials" or not (each.document and review.after)]
    needs += review.moved_credentials
    return {
        "review": review,
        "choice": f"{proposal.pk}:{review.token}",
        "badge": badge(tone, request_of(proposal)),
        "at": moment(proposal.proposed_at),
        "refusal": review.refusal(author),
        "needs": needs,
        "needs_text": some_of(needs),
        "difference": diff_table(labeller.kind, review.before, review.after, labeller),
        # The difference leaves out a request that stays as it is, and a reviewer needs that to judge the rest.
        "routes": field_table(labeller.kind, review.after, "endpoint_config", labeller)
        if review.capability and review.before and review.after
        else "",
        "impact": impact_of(snapshot, proposal.name, review.capability) if proposal.section == "capabilities" else None,
    }


def ask_page(request: HttpRequest, name: str) -> HttpResponse:
    person = person_of(request)
    tool = get_object_or_404(catalogued_capabilities(person), name=name)
    about_agent = _("Its name, or what you call it. The admin picks the exact one.")
    fields = {
        "agent": TextField(label=_("Agent"), max_length=access_requests.MAX_AGENT_LENGTH, help_text=about_agent),
        "purpose": LongTextField(label=_("What it is for"), max_length=access_requests.MAX_PURPOSE_LENGTH),
    }
    fields["agent"].widget.attrs["list"] = "known-agents"
    form = make_form(request, fields)
    if form.is_valid():
        with problems_on(form):
            access_requests.ask_for_access(person, tool.name, **form.cleaned_data)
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
        with problems_as_message(request):
            access_requests.withdraw_request(person, _number(request, "withdraw"))
            messages.success(request, _("Withdrawn."))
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
    return [_request_card(request, each, snapshot) for each in page], page


def _request_card(request: HttpRequest, asked: AccessRequest, snapshot: Snapshot) -> dict[str, Any]:
    tool = asked.capability
    typed = request.POST.dict() if request.POST.get("access_request") == str(asked.pk) else {}
    named = next((name for name in snapshot.agents if name.lower() == asked.agent.lower()), "")
    form = forms.Form(initial={"agent": named} | typed, auto_id=f"request-{asked.pk}-%s", use_required_attribute=False)
    agents = [("", _("Choose an agent")), *named_choices(snapshot.agents)]
    why = _("Needed to decline. The member sees it.")
    form.fields = {
        "agent": SelectField(label=_("Grant it to"), choices=agents, required=False),
        "answer": LongTextField(label=_("Why not"), required=False, rows=1, help_text=why),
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
