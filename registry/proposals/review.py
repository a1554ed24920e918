"""All that a reviewer is shown about a proposal, with a token by which to tell that it still holds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import override

from reach_base import exact_json
from registry.adapters import adapter_class
from registry.author import Author
from registry.compiled import CapabilityEntry
from registry.kinds import KINDS
from registry.kinds.base import Document
from registry.kinds.capabilities import compiled_entry
from registry.models import Proposal, Service
from registry.proposals import entries, sealed
from registry.proposals.concerns import Concern, Safeguards


@dataclass
class Review:
    proposal: Proposal
    row: Any
    before: Document | None
    after: Document | None
    # The pending proposals that it builds on.
    needs: list[Proposal]
    # For a capability: as calls would see it.
    capability: CapabilityEntry | None = None
    # Where its requests and secrets would go, and those among them that publishing it accepts.
    addresses: list[str] = field(default_factory=list)
    new_addresses: list[str] = field(default_factory=list)
    new_secrets: list[str] = field(default_factory=list)
    concerns: list[Concern] = field(default_factory=list)
    needs_second_person: bool = False
    # Why nobody can publish it as it stands.
    obstacles: list[str] = field(default_factory=list)
    token: str = ""

    def refusal(self, author: Author) -> str:
        """Why this reviewer may not publish it, or nothing."""
        if self.obstacles or author.is_admin:
            return " ".join(self.obstacles)
        if any(concern.needs_admin for concern in self.concerns):
            return _("Only an admin may publish this.")
        if (self.concerns or self.needs_second_person) and author.name in self.proposal.authors:
            return _("Someone else must publish this, as you proposed it and it may weaken or get round a safeguard.")
        return ""


def reviews_of(proposals: Iterable[Proposal]) -> list[Review]:
    """Of pending proposals, in the order in which they would be written."""
    chosen = entries.by_key(proposals)
    reviewer = _Reviewer(chosen)
    order = list(KINDS)
    return [reviewer.review(key) for key in sorted(chosen, key=lambda key: (order.index(key[0]), key[1]))]


class _Reviewer:
    def __init__(self, chosen: dict[entries.Key, Proposal]) -> None:
        self._waiting = entries.by_key(entries.pending()) | chosen
        self._rows = entries.live_rows(chosen)
        self._live = {service.name: service for service in KINDS["services"].rows()}
        # As they would be with their own proposals published.
        self._proposed = dict(self._live)
        for (section, name), proposal in self._waiting.items():
            if section == "services" and proposal.document:
                entry = entries.merged(proposal, entries.entry_of(KINDS[section], self._live.get(name))) or {}
                self._proposed[name] = Service(name=name, adapter=entry["adapter"], config=entry["config"])
        self._services = self._proposed | self._live
        self._safeguards = Safeguards(self._services)

    def review(self, key: entries.Key) -> Review:
        proposal, kind, row = self._waiting[key], KINDS[key[0]], self._rows.get(key)
        before = entries.entry_of(kind, row)
        after = entries.merged(proposal, before)
        review = Review(proposal, row, before, after, entries.builds_on(key, after, self._waiting))
        review.new_secrets = list(sealed.secrets_of(proposal))
        if kind.section == "capabilities":
            review.capability = compiled_entry(after, self._services) if after else None
            review.concerns = self._concerns(review)
            if review.capability and after:
                review.needs_second_person = self._safeguards.needs_second_person(row, review.capability, after)
            names = kind.services_in(after) if after else []
            review.addresses = [address for name in names for address in _addresses(self._services[name])]
        elif after:
            review.addresses = _entry_addresses(after, self._proposed)
            accepted = _entry_addresses(before, self._live) if before else []
            if "service" in after:
                accepted += _addresses(self._proposed[after["service"]])
            review.new_addresses = [address for address in review.addresses if address not in accepted]
        review.obstacles = list(_obstacles(review))
        # In one language, so that the token does not depend on the reader's.
        with override(None):
            warned = [[each.text, each.for_admins] for each in self._concerns(review)] if review.concerns else []
        state = kind.state(row) if row else None
        review.token = exact_json.digest([proposal.pk, proposal.revision, state, review.addresses, warned]).hex()[:32]
        return review

    def _concerns(self, review: Review) -> list[Concern]:
        return list(self._safeguards.concerns(review.row, review.capability, review.after or {}))


def _obstacles(review: Review) -> Iterator[str]:
    proposal = review.proposal
    if fields := entries.conflicts(proposal, review.before):
        text = _("Someone has changed %(fields)s since this was proposed. Its owner must look at it and save it again.")
        yield text % {"fields": ", ".join(fields)}
    if proposal.sealed_secrets and not (review.new_secrets and proposal.addresses == review.addresses):
        yield _("Its secret was given for another address, or cannot be read. Its owner must enter it again.")


def _addresses(service: Service) -> list[str]:
    return adapter_class(service.adapter).addresses(service.config)


def _entry_addresses(entry: Document, services: dict[str, Service]) -> list[str]:
    """Of a service, or of a credential: its service's and its token server's."""
    if "service" not in entry:
        return _addresses(services[entry["name"]])
    service = services[entry["service"]]
    issuer = adapter_class(service.adapter).issuer(entry["type"], entry["config"])
    return _addresses(service) + (issuer.addresses if issuer else [])
