"""The console's pages for the approval queue. Only a POST decides."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy as _

from approvals import panel, queue, voting
from approvals.cards import Card, Listing, Outcome
from approvals.models import ApprovalRequest
from reach_base.pages.forms import LongTextField
from reach_base.pages.views import paginate, render_page, require, wants_json
from registry.admin.base import person_of
from registry.models import Person
from registry.version import current_version

PAGE_SIZE = 20
# A page left open gains cards as others close. It polls for no more than this many.
MAX_FOLLOWED = 3 * PAGE_SIZE


@dataclass(frozen=True)
class Hooks:
    """What the pages need from the packages above, which know calls."""

    outcomes: Callable[[list[str]], dict[str, Outcome]]
    # The text and address of whatever else waits for an approver.
    other_work: Callable[[HttpRequest], Iterable[tuple[str, str]]]


class DecisionForm(forms.Form):
    decision = forms.ChoiceField(label=_("Decision"), choices=[("approve", _("Approve")), ("reject", _("Reject"))])
    reason = LongTextField(label=_("Reason"), required=False, max_length=voting.MAX_REASON_LENGTH)


def may_decide(request: HttpRequest) -> bool:
    return panel.may_decide(request.user)


def queue_page(request: HttpRequest, hooks: Hooks) -> HttpResponse:
    page = _waiting_page(request)
    context = {"cards": _cards(request, hooks, page.object_list, listed=True)}
    return _page(request, "queue", _("Approvals"), context | _summary(request, hooks, page))


def request_page(request: HttpRequest, task_id: str, hooks: Hooks) -> HttpResponse:
    """Show one request, and take a vote on it. One that the person may not see is a 404, as if it did not exist."""
    card = next(iter(_cards(request, hooks, ApprovalRequest.objects.filter(pk=task_id))), None)
    if card is None or not card.is_visible:
        raise Http404
    if request.method == "POST":
        refusal = _decide(request, task_id)
        if wants_json(request):
            return JsonResponse({"refusal": refusal})
        if not refusal:
            return redirect("approvals:request", task_id)
        messages.error(request, refusal)
    return _page(request, "request", _("Approval"), {"card": card, "reason": request.POST.get("reason", "")})


def updates(request: HttpRequest, hooks: Hooks) -> HttpResponse:
    """Answer a page's poll with the changes to its cards (`shown=TASK_ID:REVISION`) and, given `page`, the new ones."""
    shown = dict(each.partition(":")[::2] for each in request.GET.getlist("shown")[:MAX_FOLLOWED])
    withdrawn = {"progress": render_to_string("approvals/progress.html"), "timeLeft": "", "revision": ""}
    changes: dict[str, Any] = dict.fromkeys(shown, withdrawn | {"approve": False, "reject": False})
    for card in _cards(request, hooks, ApprovalRequest.objects.filter(pk__in=shown)):
        if card.revision == shown[card.request.pk]:
            changes[card.request.pk] = {"timeLeft": card.time_left}
        elif card.is_visible:
            changes[card.request.pk] = _progress(card)
    # Logging in again, in another tab, changes the token.
    answer: dict[str, Any] = {"changes": changes, "token": get_token(request)}
    if "page" in request.GET:
        page = _waiting_page(request)
        new = [pk for pk in page.object_list.values_list("pk", flat=True) if pk not in shown]
        gained = ApprovalRequest.objects.filter(pk__in=new[: MAX_FOLLOWED - len(shown)]).order_by("expires_at")
        cards = _cards(request, hooks, gained, listed=True)
        answer["cards"] = [_part(request, "card", card=card) for card in cards]
        answer["summary"] = _part(request, "summary", **_summary(request, hooks, page))
    return JsonResponse(answer)


def _decide(request: HttpRequest, task_id: str) -> str:
    """Cast the posted vote. Returns why it was refused, or "" if it was not."""
    form = DecisionForm(request.POST)
    if not form.is_valid():
        return " ".join(f"{field.label}: {error}" for field in form for error in field.errors)
    approve, reason = form.cleaned_data["decision"] == "approve", form.cleaned_data["reason"].strip()
    try:
        voting.vote(person_of(request), task_id, approve, reason)
    except voting.VoteRefused as refusal:
        return str(refusal)
    return ""


def _approver(request: HttpRequest) -> Person:
    require(may_decide(request))
    return person_of(request)


def _waiting_page(request: HttpRequest) -> Any:
    return paginate(request, queue.waiting_for(_approver(request)), PAGE_SIZE)


def _summary(request: HttpRequest, hooks: Hooks, page: Any) -> dict[str, Any]:
    # Counted within the queue that was already worked out, as every open page polls for this.
    voted = page.paginator.object_list.filter(votes__person=person_of(request)).count()
    waiting = max(0, page.paginator.count - voted)
    return {"page": page, "waiting": waiting, "voted": voted, "other_work": list(hooks.other_work(request))}


def _cards(request: HttpRequest, hooks: Hooks, rows: QuerySet[ApprovalRequest], listed: bool = False) -> list[Card]:
    person, version = _approver(request), current_version()
    listing = Listing(rows)
    explained = (ApprovalRequest.State.APPROVED, ApprovalRequest.State.CANCELLED)
    outcomes = hooks.outcomes([row.pk for row in listing.requests if row.state in explained])
    return [Card(row, listing, person, outcomes.get(row.pk), version, listed) for row in listing.requests]


def _progress(card: Card) -> dict[str, Any]:
    return {
        "progress": render_to_string("approvals/progress.html", {"card": card}),
        "timeLeft": card.time_left,
        "revision": "" if card.is_settled else card.revision,
        "approve": card.may_approve,
        "reject": card.is_open,
    }


def _part(request: HttpRequest, name: str, **context: Any) -> str:
    return render_to_string(f"approvals/{name}.html", context | {"max_reason": voting.MAX_REASON_LENGTH}, request)


def _page(request: HttpRequest, name: str, title: Any, context: dict[str, Any]) -> HttpResponse:
    return render_page(request, f"approvals/{name}.html", title, max_reason=voting.MAX_REASON_LENGTH, **context)
