"""Works out what a reviewer is shown about a proposal, with a token that changes whenever any of that does."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import override

from reach_base import exact_json
from registry.lifecycle.concerns import Concern, ConcernFinder
from registry.lifecycle.safeguards import current_safeguards
from registry.lifecycle.stages import why_blocked
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.manifests.kinds.capabilities import compiled_entry
from registry.models import Capability, Credential, Proposal
from registry.proposals import entries, proposed_secrets
from registry.proposals.proposed_secrets import addresses_of, as_proposed, entry_addresses
from registry.roles import Author
from registry.snapshot import CapabilityEntry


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
    # For a service that moves: the pending credentials that bring a secret for its new address.
    moved_credentials: list[Proposal] = field(default_factory=list)
    concerns: list[Concern] = field(default_factory=list)
    # Asked only about a publisher's own proposal, since the answer depends on every tool at its server.
    needs_second_person: Callable[[], bool] = lambda: False
    # Why nobody can publish it as it stands.
    obstacles: list[str] = field(default_factory=list)
    token: str = ""

    def refusal(self, author: Author) -> str:
        """Say why this reviewer may not publish it, or return "" if they may."""
        if self.obstacles or author.is_admin:
            return " ".join(self.obstacles)
        if any(concern.needs_admin for concern in self.concerns):
            return _("Only an admin may publish this.")
        if author.name in self.proposal.authors and (self.concerns or self.needs_second_person()):
            return _("Someone else must publish this, as you proposed it and it may weaken or get round a safeguard.")
        return ""


def reviews_of(proposals: Iterable[Proposal]) -> list[Review]:
    """Build the reviews of pending proposals, in the order in which they would be written."""
    chosen = entries.by_key(proposals)
    reviewer = _Reviewer(chosen)
    order = list(KINDS)
    return [reviewer.review(key) for key in sorted(chosen, key=lambda key: (order.index(key[0]), key[1]))]


class _Reviewer:
    """Builds reviews, loading only the chosen proposals and those that they depend on."""

    def __init__(self, chosen: dict[entries.Key, Proposal]) -> None:
        self._waiting = entries.by_key(_related_proposals(chosen)) | chosen
        self._rows = entries.live_rows(chosen)
        standing = current_safeguards()
        self._live = standing.services
        self._proposed = as_proposed(self._live, self._waiting.values())
        self._services = self._proposed | self._live
        self._safeguards = ConcernFinder(standing, self._services)
        changed = [name for section, name in chosen if section == "services"]
        self._credentials = list(KINDS["credentials"].rows().filter(service__name__in=changed))

    def review(self, key: entries.Key) -> Review:
        proposal, kind, row = self._waiting[key], KINDS[key[0]], self._rows.get(key)
        before = entries.entry_of(kind, row)
        after = entries.merged_entry(proposal, before)
        review = Review(proposal, row, before, after, entries.direct_dependencies(key, after, self._waiting))
        review.new_secrets = list(proposed_secrets.decrypt_secrets(proposal))
        if kind.section == "capabilities":
            review.capability = compiled_entry(after, self._services) if after else None
            if review.capability and after:
                review.needs_second_person = partial(
                    self._safeguards.needs_second_person, row, review.capability, after
                )
            names = kind.services_in(after) if after else []
            review.addresses = [address for name in names for address in addresses_of(self._services[name])]
        elif after:
            review.addresses = entry_addresses(after, self._proposed)
            accepted = entry_addresses(before, self._live) if before else []
            if "service" in after:
                accepted += addresses_of(self._proposed[after["service"]])
            review.new_addresses = [address for address in review.addresses if address not in accepted]
            review.moved_credentials = [
                proposed for each in self._left_behind(review) if (proposed := self._new_secret(each))
            ]
        review.concerns = list(self._concerns(review))
        review.obstacles = why_blocked(_blocked_fields(review))
        # In one language, so that the token does not depend on the reader's.
        with override(None):
            warned = [[each.text, each.for_admins] for each in self._concerns(review)] if review.concerns else []
        state = kind.state(row) if row else None
        review.token = exact_json.digest([proposal.pk, proposal.revision, state, review.addresses, warned]).hex()[:32]
        return review

    def _concerns(self, review: Review) -> Iterator[Concern]:
        before, after = review.before or {}, review.after or {}
        if review.proposal.section == "capabilities":
            yield from self._safeguards.concerns(review.row, review.capability, after)
            if after.get("state") == Capability.State.DRAFT:
                yield Concern(_("Its entry says “state: draft”, so no agent can call it even once it is published."))
            return
        if before.get("enabled") and after.get("enabled") is False:
            yield Concern(_("The service is switched off, and with it all its tools."))
        if before.get("enabled") is False and after.get("enabled"):
            yield Concern(_("The service is switched on, so agents can call its tools again."))
        if isinstance(review.row, Credential) and not after:
            yield Concern(_("Calls that use this credential fail once it is deleted, unless another can serve them."))
        elif isinstance(review.row, Credential) and (before["access"], before["service"]) != (
            after["access"],
            after["service"],
        ):
            yield Concern(
                _("This changes which calls the credential may be used for, so agents may gain or lose tools.")
            )
        unusable = [each for each in self._left_behind(review) if not self._new_secret(each)]
        if isinstance(review.row, Credential) and after and not review.new_secrets:
            unusable = [review.row] if review.row.addresses != review.addresses else []
        for credential in unusable:
            text = _(
                "The secret of credential %(name)s was given for another address, and is not sent to the new one. "
                "Once this is published, calls fail until the secret is entered again."
            )
            yield Concern(text % {"name": credential})

    def _left_behind(self, review: Review) -> list[Credential]:
        """List the credentials whose secrets are bound to an address that the proposed service would leave."""
        name = review.proposal.name
        if review.proposal.section != "services" or not (review.before and review.after):
            return []
        if addresses_of(self._live[name]) == review.addresses:
            return []
        return [each for each in self._credentials if each.service.name == name]

    def _new_secret(self, credential: Credential) -> Proposal | None:
        proposal = self._waiting.get(("credentials", credential.name))
        return proposal if proposal and proposal.sealed_secrets else None


def _related_proposals(chosen: dict[entries.Key, Proposal]) -> Iterator[Proposal]:
    """Yield the pending proposals that the chosen ones can depend on."""
    services = {name for each in chosen.values() for name in each.services}
    yield from entries.for_services(entries.pending().filter(section__in=["services", "credentials"]), services)
    deleted = [name for (section, name), each in chosen.items() if section == "services" and each.document is None]
    yield from entries.for_services(entries.pending(), deleted)
    tools = (each for each in chosen.values() if each.section == "capabilities")
    fallbacks = list(filter(None, {entries.fallback_of(each.document) for each in tools}))
    for batch in entries.batches(fallbacks):
        yield from entries.pending().filter(section="capabilities", name__in=batch)


def _blocked_fields(review: Review) -> list[str]:
    proposal = review.proposal
    lost = proposal.sealed_secrets and not (review.new_secrets and proposal.addresses == review.addresses)
    return [*entries.conflicts(proposal, review.before), *(["secret"] if lost else [])]
