"""Reads proposals: the manifest entry that each stands for now, and how they depend on each other."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from django.db.models import QuerySet

from reach_base.exact_json import same
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document, Kind
from registry.models import Capability, Proposal, ProposalService

# A section and a name.
Key = tuple[str, str]
T = TypeVar("T")
# Up to this many, a kind reads only the rows that are asked for.
BATCH = 100


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def open_proposals() -> QuerySet[Proposal]:
    """Select the drafts, the proposals in review, and those sent back for changes."""
    return Proposal.objects.filter(status__in=Proposal.OPEN)


def blocked(proposals: QuerySet[Proposal]) -> QuerySet[Proposal]:
    return proposals.filter(status__in=Proposal.OPEN).exclude(blocked_fields=[])


def for_services(proposals: QuerySet[Proposal], services: Iterable[str]) -> QuerySet[Proposal]:
    return proposals.filter(pk__in=ProposalService.objects.filter(name__in=list(services)).values("proposal"))


def pending() -> QuerySet[Proposal]:
    return Proposal.objects.filter(status=Proposal.Status.PENDING)


def by_key(proposals: Iterable[Proposal]) -> dict[Key, Proposal]:
    return {(proposal.section, proposal.name): proposal for proposal in proposals}


def live_rows(keys: Iterable[Key]) -> dict[Key, Any]:
    wanted: dict[str, list[Document]] = {}
    for section, name in keys:
        wanted.setdefault(section, []).append({"name": name})
    return {
        (section, name): row
        for section, documents in wanted.items()
        for batch in batches(documents)
        for name, row in KINDS[section].existing(batch).items()
    }


def entry_of(kind: Kind[Any], row: Any) -> Document | None:
    """Return a row's entry with its defaults filled in, or None for no row."""
    return kind.with_defaults(kind.document(row)) if row else None


def differing_fields(one: Document, other: Document) -> list[str]:
    return [name for name in one | other if not same(one.get(name), other.get(name))]


def overlaid(document: Document, source: Document, names: Iterable[str]) -> Document:
    """Return the document with these fields taken from `source`, or removed where that lacks them."""
    taken = set(names)
    chosen = {name: source if name in taken else document for name in document | source}
    return {name: holder[name] for name, holder in chosen.items() if name in holder}


def merged_entry(proposal: Proposal, live: Document | None) -> Document | None:
    """Apply the fields that a proposal changes to the live entry, so that it undoes nobody's later edit."""
    if proposal.document is None or proposal.base is None or live is None:
        return proposal.document
    return overlaid(live, proposal.document, differing_fields(proposal.base, proposal.document))


def conflicts(proposal: Proposal, live: Document | None) -> list[str]:
    """List the fields that both the proposal and someone else have changed, in different ways."""
    if proposal.document is None or proposal.base is None or live is None:
        return []
    both = set(differing_fields(proposal.base, proposal.document)) & set(differing_fields(proposal.base, live))
    return [name for name in differing_fields(proposal.document, live) if name in both]


def working_entry(kind: Kind[Any], name: str) -> Document | None:
    """Return the live entry with its proposed changes, or a proposed new one. The caller checks who may see it."""
    live = entry_of(kind, kind.rows().filter(name=name).first())
    proposal = open_proposals().filter(section=kind.section, name=name).first()
    return (merged_entry(proposal, live) if proposal else None) or live


def activated(entry: Document) -> Document:
    """Turn a draft capability's entry into an active one. A disabled or shadow one stays as it is."""
    return entry | {"state": Capability.State.ACTIVE.value} if entry.get("state") == Capability.State.DRAFT else entry


def fallback_of(document: Document | None) -> str | None:
    return (document or {}).get("fallback", {}).get("capability")


def direct_dependencies(key: Key, document: Document | None, waiting: dict[Key, Proposal]) -> list[Proposal]:
    """List the proposals without which this entry cannot be checked. A `document` of None is a deletion."""
    section, name = key
    if document is None:
        found = [each for each in waiting.values() if section == "services" and name in each.services]
    elif section == "credentials":
        found = [each for each in waiting.values() if document["service"] in each.services]
        found = [each for each in found if each.section != "capabilities"]
    else:
        keys = [("services", service) for service in KINDS[section].services_in(document)]
        keys.append(("capabilities", fallback_of(document) or ""))
        found = [waiting[each] for each in keys if each in waiting and waiting[each].base is None]
    return [each for each in found if (each.section, each.name) != key]


def dependencies(entries: dict[Key, Document | None], waiting: dict[Key, Proposal]) -> list[Proposal]:
    """List all that these entries depend on, directly or not, other than themselves."""
    found: dict[Key, Proposal] = {}
    queue = list(entries.items())
    while queue:
        for key, proposal in by_key(direct_dependencies(*queue.pop(), waiting)).items():
            if key not in entries and key not in found:
                found[key] = proposal
                queue.append((key, proposal.document))
    return list(found.values())


def sent_together(entries: dict[Key, Document | None], waiting: dict[Key, Proposal]) -> list[Proposal]:
    """List what goes for review with these entries: their dependencies, and the credentials that they need."""
    found = by_key(dependencies(entries, waiting))
    sent = entries | {key: each.document for key, each in found.items()}
    changed = {name for section, name in sent if section == "services"}
    tools = (entry for (section, _), entry in sent.items() if section == "capabilities" and entry)
    used = {service for entry in tools for service in KINDS["capabilities"].services_in(entry)}
    credentials = {
        key: each
        for key, each in waiting.items()
        if each.section == "credentials" and each.document and key not in sent
        if each.document["service"] in changed or (each.document["service"] in used and each.base is None)
    }
    needed = dependencies(sent | {key: each.document for key, each in credentials.items()}, waiting)
    return [*found.values(), *credentials.values(), *needed]


def dependents(chosen: Iterable[Proposal], waiting: dict[Key, Proposal]) -> list[Proposal]:
    """List the proposals that could not be published without the chosen ones, directly or not."""
    built_on: dict[Key, list[Proposal]] = {}
    for key, proposal in waiting.items():
        for needed in direct_dependencies(key, proposal.document, waiting) if proposal.document else ():
            is_new = needed.base is None and needed.section != "credentials"
            # A secret is given for the address that its service's proposal has.
            if is_new or (needed.section == "services" and proposal.sealed_secrets):
                built_on.setdefault((needed.section, needed.name), []).append(proposal)
    queue = list(by_key(chosen))
    seen, found = set(queue), []
    while queue:
        for key, proposal in by_key(built_on.get(queue.pop(), ())).items():
            if key not in seen:
                seen.add(key)
                queue.append(key)
                found.append(proposal)
    return found
