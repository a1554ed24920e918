"""What owners have asked for, and what became of it."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from audit.admin.display import badge, page_url
from audit.admin.lists import column
from audit.admin.pages import ConsoleAdmin, Operation
from reach_base.problems import InvalidInput
from registry.admin.base import author_of, person_of
from registry.admin.diffs import diff_table
from registry.kinds import KINDS
from registry.models import Proposal
from registry.proposals import publishing
from registry.proposals.review import reviews_of
from registry.proposals.scope import own_proposals, reviewable, visible_proposals
from registry.roles import Role, is_admin, roles_of

_TONES = {"published": "approved", "declined": "rejected"}
_WITHDRAWAL = _("It will not be reviewed, and any secret in it is discarded. What is live stays as it is.")


def request_of(proposal: Proposal) -> Any:
    return _("Deletion") if proposal.document is None else _("New") if proposal.base is None else _("Change")


def _is_pending(proposal: Proposal) -> bool:
    return proposal.status == Proposal.Status.PENDING


@admin.register(Proposal)
class ProposalAdmin(ConsoleAdmin):
    introduction = _("What owners have asked for. Nothing here takes effect before it is published.")
    list_display = ("subject", "asks_for", "standing", "by", column("proposed_at", _("proposed")), "reason")
    list_filter = ("status",)
    search_fields = ("name",)
    actions = ("withdraw_selected",)
    fieldsets = (
        (None, {"fields": ("asks_for", "standing", "by", "proposed_at", "decided_by", "decided_at", "reason")}),
        (_("What it changes"), {"fields": ("difference", "secret")}),
    )
    operations = (Operation("withdraw", _("Withdraw"), _WITHDRAWAL, "registry.withdraw_proposal", _is_pending),)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Proposal]:
        return visible_proposals(person_of(request))

    def has_withdraw_permission(self, request: HttpRequest) -> bool:
        return Role.OWNER in roles_of(request.user)

    def history_subject(self, row: Proposal) -> str:
        return f"proposal for {row}"

    def notices(self, request: HttpRequest, row: Proposal) -> Iterator[Any]:
        if _is_pending(row):
            yield from reviews_of([row])[0].obstacles

    def links(self, request: HttpRequest, row: Proposal) -> Iterator[tuple[Any, str]]:
        person, model = person_of(request), KINDS[row.section].model
        if reviewable(person).filter(pk=row.pk).exists():
            yield _("Review"), f"{reverse('reviews')}?service={next(iter(row.services))}"
        if _is_pending(row) and not is_admin(person) and own_proposals(person).filter(pk=row.pk).exists():
            live = row.row_id and page_url(model, "change", row.row_id)
            yield _("Edit"), live or page_url(model, "add", pending=row.name)

    def withdraw(self, request: HttpRequest, row: Proposal) -> None:
        publishing.withdraw(author_of(request), [row.pk])
        messages.success(request, _("Withdrawn."))

    @admin.action(description=_("Withdraw selected"), permissions=["withdraw"])
    def withdraw_selected(self, request: HttpRequest, rows: QuerySet[Proposal]) -> None:
        try:
            publishing.withdraw(author_of(request), [row.pk for row in rows if _is_pending(row)])
            messages.success(request, _("Withdrawn."))
        except InvalidInput as error:
            messages.error(request, str(error))

    @admin.display(description=_("about"), ordering="name")
    def subject(self, proposal: Proposal) -> str:
        return str(proposal)

    @admin.display(description=_("asks for"))
    def asks_for(self, proposal: Proposal) -> Any:
        return request_of(proposal)

    @admin.display(description=_("status"), ordering="status")
    def standing(self, proposal: Proposal) -> str:
        return badge(_TONES.get(proposal.status, proposal.status), proposal.get_status_display())

    @admin.display(description=_("by"))
    def by(self, proposal: Proposal) -> str:
        return ", ".join(proposal.authors)

    @admin.display(description=_("fields"))
    def difference(self, proposal: Proposal) -> str:
        return diff_table(KINDS[proposal.section], proposal.base, proposal.document)

    @admin.display(description=_("secret"))
    def secret(self, proposal: Proposal) -> Any:
        return (
            _("A new one, for %(addresses)s") % {"addresses": ", ".join(proposal.addresses)}
            if proposal.addresses
            else ""
        )
