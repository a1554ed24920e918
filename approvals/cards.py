"""What an approver is shown of a request. In the console, that is a card."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import Prefetch, QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.timesince import timeuntil
from django.utils.translation import gettext as _

from approvals.models import ApprovalRequest, Vote
from approvals.panel import Panel, panels_of
from audit.admin.search_page import mark_of
from audit.history import lookup
from audit.models import Entry
from reach_base.encryption import DecryptionFailed
from reach_base.pages.display import badge, moment, shown
from reach_base.pages.readable import laid_out, visible_text
from registry.models import Person

# A larger request is read and decided on its own page, so that a page of the queue stays small.
LISTED_BYTES = 32 * 1024
MAX_EARLIER_CALLS = 20


class Listing:
    """Requests that are shown together. What they need from other tables is read for all at once, when first needed."""

    def __init__(self, requests: QuerySet[ApprovalRequest]) -> None:
        self.requests = list(requests.prefetch_related(Prefetch("votes", Vote.objects.select_related("person"))))

    @cached_property
    def panels(self) -> dict[str, Panel]:
        return panels_of(self.requests)

    @cached_property
    def earlier_calls(self) -> dict[str, list[Entry]]:
        """For each open request, the latest outcomes and refusals of its trace, oldest first."""
        ids = {request.pk: _earlier_entry_ids(request) if request.is_open else [] for request in self.requests}
        entries = lookup.by_id(list(set().union(*ids.values())))
        return {task_id: [entries[pk] for pk in its if pk in entries] for task_id, its in ids.items()}


def _earlier_entry_ids(request: ApprovalRequest) -> list[int]:
    """Only the same agent's: anyone can name any trace, and could otherwise add misleading calls to this one."""
    kinds = (Entry.Kind.CALL, Entry.Kind.REFUSAL)
    entries = Entry.objects.filter(trace_id=request.trace_id, agent=request.agent, kind__in=kinds)
    latest = entries.exclude(task_id=request.task_id).order_by("-id")[:MAX_EARLIER_CALLS]
    return sorted(latest.values_list("pk", flat=True))


@dataclass(frozen=True)
class Outcome:
    """What has become of an approved call."""

    shown: str
    final: bool


@dataclass
class Card:
    """One request as one person sees it, for the templates."""

    request: ApprovalRequest
    listing: Listing
    person: Person
    outcome: Outcome | None
    registry_version: int
    # Whether it is in the queue, and not on a page of its own.
    listed: bool

    @cached_property
    def is_open(self) -> bool:
        return self.request.is_open

    @cached_property
    def votes(self) -> list[Vote]:
        return list(self.request.votes.all())

    @property
    def panel(self) -> Panel:
        return self.listing.panels[self.request.pk]

    @cached_property
    def revision(self) -> str:
        """A digest that changes with the votes, the outcome and anyone's rights. It costs no query, so polls use it."""
        votes = [(vote.person_id, vote.approve) for vote in self.votes]
        facts = (self.request.pk, self.person.pk, self.state, votes, self.outcome, self.registry_version)
        return salted_hmac("approval card", repr(facts), algorithm="sha256").hexdigest()[:16]

    @property
    def is_visible(self) -> bool:
        return self.person in self.panel.members or (not self.is_open and self.own_vote is not None)

    @property
    def is_settled(self) -> bool:
        """Whether nothing on the card can change any more."""
        return not self.is_open and (self.outcome is None or self.outcome.final)

    @property
    def state(self) -> str:
        overdue = self.request.state == ApprovalRequest.State.PENDING and not self.is_open
        return ApprovalRequest.State.EXPIRED.value if overdue else self.request.state

    @property
    def state_badge(self) -> str:
        return badge(self.state, ApprovalRequest.State(self.state).label)

    @property
    def time_left(self) -> str:
        if not self.is_open:
            return ""
        seconds = int((self.request.expires_at - timezone.now()).total_seconds())
        return _("%d s left") % seconds if seconds < 120 else _("%s left") % timeuntil(self.request.expires_at, depth=1)

    @property
    def asked_at(self) -> str:
        return moment(self.request.created_at)

    @property
    def own_vote(self) -> Vote | None:
        return next((vote for vote in self.votes if vote.person_id == self.person.pk), None)

    @property
    def approvals(self) -> int:
        return sum(vote.approve and vote.person in self.panel.approvers for vote in self.votes)

    @property
    def is_own_call(self) -> bool:
        return self.person not in self.panel.approvers

    @property
    def may_approve(self) -> bool:
        # A vote can count again after its caster regains the right, and repeating it is then what releases the call.
        useful = self.own_vote is None or self.approvals >= self.panel.quorum
        return self.is_open and useful and not self.is_own_call and not self.is_damaged

    @property
    def is_too_large(self) -> bool:
        return self.listed and len(self.request.sealed_details or b"") > LISTED_BYTES

    @cached_property
    def is_damaged(self) -> bool:
        try:
            return self.is_open and not self.request.details
        except DecryptionFailed:
            return True

    @cached_property
    def details(self) -> dict[str, Any]:
        """The request's details or, once it is closed, the history's redacted summary."""
        if self.is_open:
            return {} if self.is_damaged else self.request.details
        return next((entry.summary for entry in self._entries if entry.kind == Entry.Kind.CALL), {})

    @cached_property
    def mark(self) -> str:
        """A warning, if a history entry of this closed request fails its check."""
        return "" if self.is_open else mark_of(*self._entries)

    @cached_property
    def _entries(self) -> list[Entry]:
        return lookup.checked(Entry.objects.filter(task_id=self.request.pk).order_by("pk"))

    @property
    def user(self) -> str:
        return self.request.user and visible_text(self.request.user)

    @property
    def purpose(self) -> str:
        return visible_text(purpose) if (purpose := self.details.get("purpose")) else ""

    @cached_property
    def params(self) -> str:
        params = self.details.get("params")
        return laid_out(params, self.details.get("input_schema")) if params else ""

    @property
    def files(self) -> list[dict[str, Any]]:
        return [each | {"name": visible_text(each["filename"])} for each in self.details.get("files", ())]

    @property
    def routes(self) -> list[tuple[str, str]]:
        """Each service that the call may go to, with the endpoint there."""
        return [
            (route["service"], laid_out({name: value for name, value in route.items() if name != "service"}))
            for route in self.details.get("routes", ())
        ]

    @cached_property
    def earlier(self) -> list[dict[str, str]]:
        return [
            {
                "at": shown(entry.at),
                "mark": mark_of(entry),
                "capability": visible_text(entry.capability),
                "status": badge(entry.status),
                "summary": laid_out({name: part for name, part in entry.summary.items() if part is not None}),
            }
            for entry in self.listing.earlier_calls[self.request.pk]
        ]
