"""Owners' drafts and proposals, and what became of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.text import Truncator
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from reach_base.pages.base import ConsoleAdmin, Operation
from reach_base.pages.display import page_url, tool_url
from reach_base.pages.forms import problems_as_message
from reach_base.pages.lists import choice_filter, column, computed, text_filter
from registry.admin import bulk
from registry.admin.base import author_of, person_of, report_outcome, some_of
from registry.admin.differences import diff_table
from registry.admin.drafts import status_badge
from registry.lifecycle import authoring
from registry.lifecycle.bulk import Fields, Tally, amend_proposals, edit_tools, send_proposals
from registry.lifecycle.stages import standings, waits_for
from registry.manifests.kinds import KINDS
from registry.models import Proposal
from registry.proposals import entries
from registry.proposals.scope import own_proposals, reviewable, visible_proposals
from registry.roles import Author, Role, is_admin, roles_of

_MAY = "registry.withdraw_proposal"
_UNSENT = (Proposal.Status.DRAFT, Proposal.Status.CHANGES_REQUESTED)
_WITHDRAWAL = bulk.Edit(
    _("Withdraw"), _("It leaves review and is a draft again, with whatever needs it. Nothing in it is lost.")
)
_DISCARDING = bulk.Edit(
    _("Discard"),
    _(
        "Its name is freed and any secret in it is erased. The tools and credentials of a new service go with it. "
        "What is live stays as it is. Its team can restore a tool or a service for 90 days."
    ),
)
_RESTORING = _("What it asked for becomes a draft again.")
_AMENDING = _("This edits the tools among them that are in review. They stay there until you publish them.")


def request_of(proposal: Proposal) -> Any:
    return _("Deletion") if proposal.document is None else _("New") if proposal.base is None else _("Change")


def _at_stage(proposals: QuerySet[Proposal], stage: str) -> QuerySet[Proposal]:
    if stage == "blocked":
        return entries.blocked(proposals)
    return proposals.filter(status__in=Proposal.OPEN if stage == "open" else [stage])


def _among(proposals: QuerySet[Proposal], chosen: Sequence[tuple[int, str]]) -> list[tuple[int, str]]:
    """Return those of the chosen rows that are among `proposals`."""
    allowed = set(proposals.values_list("pk", flat=True))
    return [each for each in chosen if each[0] in allowed]


def _edit(request: HttpRequest, chosen: Sequence[tuple[int, str]], edit: bulk.Edit, fields: Fields) -> Tally:
    author = author_of(request)
    names = [name for _pk, name in _among(entries.open_proposals().filter(section="capabilities"), chosen)]
    return amend_proposals(author, names, fields) if author.is_admin else edit_tools(author, names, fields, edit.sends)


def _send(request: HttpRequest, chosen: Sequence[tuple[int, str]], *_unused: Any) -> Tally:
    unsent = _among(Proposal.objects.filter(status__in=_UNSENT), chosen)
    return send_proposals(author_of(request), [pk for pk, _name in unsent])


def _withdraw(request: HttpRequest, chosen: Sequence[tuple[int, str]], *_unused: Any) -> None:
    text = gettext("%(count)d withdrawn from review, and kept as drafts: %(names)s.")
    _step(request, authoring.withdraw, _among(entries.pending(), chosen), text)


def _discard(request: HttpRequest, chosen: Sequence[tuple[int, str]], *_unused: Any) -> None:
    text = gettext("%(count)d discarded: %(names)s.")
    _step(request, authoring.discard, _among(entries.open_proposals(), chosen), text)


def _step(
    request: HttpRequest, step: Callable[[Author, list[int]], list[Proposal]], chosen: list[tuple[int, str]], text: str
) -> None:
    with problems_as_message(request):
        moved = step(author_of(request), [pk for pk, _name in chosen])
        messages.success(request, text % {"count": len(moved), "names": some_of(moved)})


@admin.register(Proposal)
class ProposalAdmin(ConsoleAdmin):
    introduction = _("Owners' new tools and changes. A draft is private to its team until it is sent for review.")
    list_display = ("subject", "asks_for", "standing", "by", column("proposed_at", _("saved")), "why")
    list_filter = (
        choice_filter(
            "stage",
            _("state"),
            lambda request: [("open", _("Not finished")), ("blocked", _("Blocked")), *Proposal.Status.choices],
            _at_stage,
        ),
        text_filter("service", _("service"), lambda proposals, name: entries.for_services(proposals, [name])),
    )
    list_filter_submit = True
    search_fields = ("name",)
    fieldsets = (
        (None, {"fields": ("asks_for", "standing", "by", "proposed_at", "decided_by", "decided_at", "reason")}),
        (_("What it changes"), {"fields": ("difference", "secret")}),
    )
    operations = (
        Operation("send", bulk.SEND.label, bulk.SEND.consequence, _MAY, lambda row: row.may_send),
        Operation("withdraw", _WITHDRAWAL.label, _WITHDRAWAL.consequence, _MAY, lambda row: row.may_withdraw),
        Operation("discard", _DISCARDING.label, _DISCARDING.consequence, _MAY, lambda row: row.may_discard),
        Operation("restore", _("Restore"), _RESTORING, _MAY, lambda row: row.is_own and authoring.can_restore(row)),
    )

    subject = computed(_("about"), str, ordering="name")
    asks_for = computed(_("asks for"), request_of)
    standing = computed(_("state"), status_badge, ordering="status")
    by = computed(_("by"), lambda proposal: ", ".join(proposal.authors))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Proposal]:
        return visible_proposals(person_of(request))

    def row_url(self, row: Proposal) -> str:
        return tool_url(row.name) if row.section == "capabilities" and row.is_open else ""

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        if row := super().get_object(request, object_id, from_field):
            person = person_of(request)
            row.is_own = not is_admin(person) and own_proposals(person).filter(pk=row.pk).exists()
            row.may_send = row.is_own and row.status in _UNSENT
            row.may_withdraw = row.is_own and row.status == Proposal.Status.PENDING
            row.may_discard = row.is_open and (row.is_own or (is_admin(person) and not row.private))
        return row

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        discard = {"discard": bulk.action("discard", _DISCARDING, _discard)}
        if is_admin(request.user):
            return {name: bulk.action(name, edit, _edit, _AMENDING) for name, edit in bulk.EDITS.items()} | discard
        if Role.OWNER not in roles_of(request.user):
            return {}
        return {
            "send": bulk.action("send", bulk.SEND, _send),
            **{name: bulk.action(name, edit, _edit, edit.for_owners) for name, edit in bulk.EDITS.items()},
            "withdraw": bulk.action("withdraw", _WITHDRAWAL, _withdraw),
            **discard,
        }

    def history_subject(self, row: Proposal) -> str:
        return f"proposal for {row}"

    def notices(self, request: HttpRequest, row: Proposal) -> list[str]:
        return waits_for(row) if row.is_open else []

    def links(self, request: HttpRequest, row: Any) -> Iterator[tuple[Any, str]]:
        if row.section == "capabilities" and standings(person_of(request), [row.name]):
            yield _("Overview"), tool_url(row.name)
        if reviewable(person_of(request)).filter(pk=row.pk).exists():
            yield _("Review"), reverse("reviews", query={"q": row.name})
        if row.is_open and row.is_own:
            yield _("Edit"), edit_url(row)

    def send(self, request: HttpRequest, row: Proposal) -> None:
        outcome = authoring.send_saved(author_of(request), [row.pk])
        if outcome.changes:
            messages.success(request, _("It changes only wording, so it has taken effect."))
        report_outcome(request, outcome)

    def withdraw(self, request: HttpRequest, row: Proposal) -> None:
        _withdraw(request, [(row.pk, row.name)])

    def discard(self, request: HttpRequest, row: Proposal) -> None:
        _discard(request, [(row.pk, row.name)])

    def restore(self, request: HttpRequest, row: Proposal) -> HttpResponse | None:
        outcome = authoring.restore(author_of(request), row.pk)
        report_outcome(request, outcome)
        if not outcome.drafts:
            messages.info(request, _("Nothing was changed: what it asked for is live."))
        return redirect(page_url(row, "change", outcome.drafts[0].id)) if outcome.drafts else None

    @admin.display(description=_("reason"))
    def why(self, proposal: Proposal) -> str:
        return "" if proposal.status == Proposal.Status.PENDING else Truncator(proposal.reason).chars(120)

    @admin.display(description=_("fields"))
    def difference(self, proposal: Proposal) -> str:
        return diff_table(KINDS[proposal.section], proposal.base, proposal.document)

    @admin.display(description=_("secret"))
    def secret(self, proposal: Proposal) -> Any:
        addresses = ", ".join(proposal.addresses)
        return addresses and _("A new one, for %(addresses)s") % {"addresses": addresses}


def edit_url(proposal: Proposal) -> str:
    if proposal.section == "capabilities":
        return reverse("register:tool", args=[proposal.name])
    if proposal.section == "services":
        return reverse("register:service", args=[proposal.name])
    service = (proposal.document or proposal.base or {})["service"]
    return reverse("register:credential", args=[service], query={"name": proposal.name})
