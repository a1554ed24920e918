"""Works out what a reviewer is shown about a proposal, above all how it could get past a safeguard."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import override

from reach_base import exact_json
from reach_base.problems import printable
from registry.access.approvers import named_approvers
from registry.adapters import adapter_class
from registry.lifecycle import safeguards
from registry.lifecycle.safeguards import SafeguardIndex, current_safeguards, is_held, is_stopped, only_reads, server_of
from registry.lifecycle.stages import why_blocked
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.manifests.kinds.capabilities import compiled_entry
from registry.models import Action, Capability, Credential, Proposal, Sensitivity, Service
from registry.proposals import entries, proposed_secrets
from registry.proposals.entries import differing_fields
from registry.proposals.proposed_secrets import addresses_of, as_proposed, entry_addresses
from registry.roles import Author
from registry.snapshot import CapabilityEntry
from registry.snapshot.capabilities import polls_of

# Changing one of these changes what the same call does.
_REQUEST_FIELDS = {"action", "endpoint_config", "input_schema", "send_defaults"}
# Changing one of these, once it is set, may let through what was held back.
_SAFEGUARD_FIELDS = {"requires_approval", "approval_expires_sec", "purposes", "rate_limit", "mask", "summary_fields"}


@dataclass(frozen=True)
class Concern:
    text: str
    # If not, a publisher may publish it too, unless they had a hand in it.
    needs_admin: bool = False
    # It may name another team's capability, a rule or a grant.
    for_admins: str = ""


class ConcernFinder:
    """Checks any number of proposals against the present rules, denials and approval settings."""

    def __init__(self, index: SafeguardIndex, services: Mapping[str, Service]) -> None:
        self._index, self._services, self._rules = index, services, index.rules

    def concerns(self, row: Capability | None, new: CapabilityEntry | None, document: Document) -> Iterator[Concern]:
        """Yield concerns about changing `row` into `new`. `row` is None for a new tool, and `new` for a deletion."""
        if new is None:
            yield Concern(_("Its grants, denials and approval settings would not apply to a new one of its name."))
            return
        live = _live_entry(row)
        changed = set(differing_fields(live, document))
        if changed & _REQUEST_FIELDS:
            yield from self._hidden_writes(new)
        if changed & {*_REQUEST_FIELDS, "state"}:
            yield from self._shared_endpoints(new)
            yield from self._opened_tables(row, new)
        if new.idempotent and not new.is_read and changed & {*_REQUEST_FIELDS, "idempotent"}:
            yield Concern(_("It is marked idempotent, so a write that may have been carried out is sent again."), True)
        if Sensitivity.values.index(new.sensitivity) < Sensitivity.values.index(live["sensitivity"]):
            text = _("Its sensitivity is lowered from %(old)s to %(new)s.")
            yield Concern(text % {"old": live["sensitivity"], "new": new.sensitivity}, True)
        if row:
            yield from self._weakenings(row, new, {name for name in changed if live.get(name)}, changed)

    def needs_second_person(self, row: Capability | None, new: CapabilityEntry, document: Document) -> bool:
        """Whether it puts a new or changed request to use, of a sort that its author may not publish alone."""
        changed = set(differing_fields(_live_entry(row), document))
        leaves_draft = row is not None and row.state == Capability.State.DRAFT and "state" in changed
        if not (leaves_draft or changed & _REQUEST_FIELDS):
            return False
        protected = set(filter(self._index.is_protected, self._servers(new)))
        return any(safeguards.reasons_for_review(new, self._services, protected))

    def _hidden_writes(self, new: CapabilityEntry) -> Iterator[Concern]:
        routes = [(self._services[route.service], route) for route in new.routes]
        if new.action != Action.WRITE and not all(only_reads(service, route.endpoint) for service, route in routes):
            text = _(
                "It is registered as “%(action)s”, but its request can change things. "
                "Grants and rules for writes would not apply to it."
            )
            retried = " " + _("A read is also retried.") if new.is_read else ""
            yield Concern(text % {"action": new.action} + retried, True)
        polls = [(service, poll) for service, route in routes for poll in polls_of(route.options)]
        if not all(only_reads(service, poll) for service, poll in polls):
            yield Concern(_("Its job is polled, again and again, with a request that can change things."), True)

    def _weakenings(
        self, row: Capability, new: CapabilityEntry, replaced: set[str], changed: set[str]
    ) -> Iterator[Concern]:
        """Find safeguards that the change loosens. `replaced` names the changed fields that had a value before."""
        old = CapabilityEntry.of(row)
        for name in sorted(replaced & _SAFEGUARD_FIELDS):
            if not (name == "requires_approval" and new.requires_approval):
                yield Concern(_("It changes %(field)s, which is a safeguard.") % {"field": name})
        if new.repeat_window < old.repeat_window and not new.is_read:
            yield Concern(_("Its repeat window is shortened, so a model's blind retry is sent again sooner."))
        if old.mask and changed & {"rename", "endpoint_config"}:
            yield Concern(_("Its masks name fields of the reply, which may now be called something else."))
        if "permission_required" in changed:
            yield Concern(_("Its grant label changes, and with it the grants and denials that cover it."))
        if old.state == Capability.State.DISABLED and "state" in changed:
            yield Concern(_("It is disabled now, and would no longer be."))
        rules = [rule for rule in self._rules if rule.covers(old.name)]
        if changed & {"tags", "sensitivity"} and any("capability" in rule.when for rule in rules):
            yield Concern(_("A rule may read its tags or sensitivity, which change."))
        if changed & _REQUEST_FIELDS:
            if new.requires_approval is False:
                yield Concern(_("Its approval was waived for the old request, and would be for the new one."))
            elif rules or is_held(old) or self._restrictions(old):
                yield Concern(_("Its request changes, and its rules, denials or approval were set for the old one."))

    def _shared_endpoints(self, new: CapabilityEntry) -> Iterator[Concern]:
        """Find other tools at the same endpoint whose safeguards would not cover this one."""
        own = safeguards.targets_of(new, self._services)
        others = {
            other.name: other
            for server in self._servers(new)
            for target in own
            for other in self._index.tools_at(server, target)
            if other.name != new.name
        }
        for other in others.values():
            if missed := list(self._missing_safeguards(other, new)):
                text = _("It goes to the same endpoint as another capability, whose safeguards would not cover it.")
                detail = _("%(name)s has: %(missed)s.") % {"name": other.name, "missed": "; ".join(missed)}
                yield Concern(text, True, detail)

    def _opened_tables(self, row: Capability | None, new: CapabilityEntry) -> Iterator[Concern]:
        """Name the columns that queries could newly read, and the safeguards on other reads that they would pass by."""
        is_live = row is not None and row.state == Capability.State.ACTIVE
        before = set(self._open_columns(CapabilityEntry.of(row)) if row and is_live else ())
        opened: dict[str, list[str]] = {}
        for service, table, column in self._open_columns(new):
            if before.isdisjoint([(service, table, column), (service, table, None)]):
                opened.setdefault(table, []).append(
                    _("every column, also those added later") if column is None else column
                )
        if not opened:
            return
        tables = "; ".join(f"{table} ({', '.join(dict.fromkeys(columns))})" for table, columns in opened.items())
        yield Concern(_("It opens these to queries that agents write: %s.") % printable(tables, len(tables)))
        reads = {other.name: other for at in self._servers(new) for other in self._index.tools_on(at) if other.is_read}
        for other in reads.values():
            if other.name != new.name and (missed := "; ".join(self._missing_safeguards(other, new))):
                text = _("Another capability reads this database, with safeguards that would not cover these queries.")
                yield Concern(text, True, _("%(name)s has: %(missed)s.") % {"name": other.name, "missed": missed})

    def _open_columns(self, tool: CapabilityEntry) -> list[tuple[str, str, str | None]]:
        """List the service, table and column of all that a tool's queries can read. None is every column."""
        return [
            (route.service, table, column)
            for route in tool.routes
            for endpoint in (route.endpoint, route.options.get("job", {}).get("poll", {}))
            for table, columns in adapter_class(self._services[route.service].adapter).open_to_queries(endpoint).items()
            for column in (columns if isinstance(columns, list) else [None])
        ]

    def _missing_safeguards(self, other: CapabilityEntry, new: CapabilityEntry) -> Iterator[str]:
        for rule in self._rules:
            # A condition on the capability or its parameters was written with the other's in mind.
            renamed = "params" in rule.when and _parameters(other) != _parameters(new)
            if rule.covers(other.name) and (not rule.covers(new.name) or "capability" in rule.when or renamed):
                yield _("rule %(name)s") % {"name": rule.name}
        if is_held(other) and (not is_held(new) or other.quorum > new.quorum or _names_approvers(other)):
            yield _("approval")
        if is_stopped(other):
            yield _("the state %(state)s") % {"state": other.state}
        if other.mask and (other.mask, other.rename) != (new.mask, new.rename):
            yield _("masks")
        for grant in sorted(self._restrictions(other) - self._restrictions(new)):
            yield _("grant “%(grant)s”") % {"grant": grant}

    def _restrictions(self, entry: CapabilityEntry) -> set[str]:
        """List the denials that cover a tool, and the grants that close it to all but some end users."""
        covering = self._index.restrictions.covering
        return {grant.text for route in entry.routes for grant in covering(route.service, entry)}

    def _servers(self, entry: CapabilityEntry) -> list[str]:
        return [server_of(self._services[route.service]) for route in entry.routes]


def _names_approvers(tool: CapabilityEntry) -> bool:
    return bool(named_approvers(Capability.objects.get(pk=tool.id)))


def _live_entry(row: Capability | None) -> Document:
    kind = KINDS["capabilities"]
    return kind.with_defaults(kind.document(row) if row else {})


def _parameters(entry: CapabilityEntry) -> list[object]:
    return [set(entry.input_schema.get("properties", ())), [route.endpoint.get("params") for route in entry.routes]]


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
    # Changes whenever anything that the reviewer is shown does.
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
        self._finder = ConcernFinder(standing, self._services)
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
            if after and (tool := review.capability):
                review.needs_second_person = partial(self._finder.needs_second_person, row, tool, after)
            names = kind.services_in(after) if after else []
            review.addresses = [address for name in names for address in addresses_of(self._services[name])]
        elif after:
            review.addresses = entry_addresses(after, self._proposed)
            accepted = entry_addresses(before, self._live) if before else []
            if "service" in after:
                accepted += addresses_of(self._proposed[after["service"]])
            review.new_addresses = [address for address in review.addresses if address not in accepted]
            review.moved_credentials = list(filter(None, map(self._new_secret, self._left_behind(review))))
        review.concerns = list(self._concerns(review))
        lost = proposal.sealed_secrets and not (review.new_secrets and proposal.addresses == review.addresses)
        review.obstacles = why_blocked([*entries.conflicts(proposal, before), *(["secret"] if lost else [])])
        # In one language, so that the token does not depend on the reader's.
        with override(None):
            warned = [[each.text, each.for_admins] for each in self._concerns(review)] if review.concerns else []
        state = kind.state(row) if row else None
        review.token = exact_json.digest([proposal.pk, proposal.revision, state, review.addresses, warned]).hex()[:32]
        return review

    def _concerns(self, review: Review) -> Iterator[Concern]:
        before, after = review.before or {}, review.after or {}
        if review.proposal.section == "capabilities":
            yield from self._finder.concerns(review.row, review.capability, after)
            if after.get("state") == Capability.State.DRAFT:
                yield Concern(_("Its entry says “state: draft”, so no agent can call it even once it is published."))
            return
        if before.get("enabled") and after.get("enabled") is False:
            yield Concern(_("The service is switched off, and with it all its tools."))
        if before.get("enabled") is False and after.get("enabled"):
            yield Concern(_("The service is switched on, so agents can call its tools again."))
        if isinstance(review.row, Credential) and not after:
            yield Concern(_("Calls that use this credential fail once it is deleted, unless another can serve them."))
        elif isinstance(review.row, Credential) and any(before[name] != after[name] for name in ("access", "service")):
            text = _("This changes which calls the credential may be used for, so agents may gain or lose tools.")
            yield Concern(text)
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
