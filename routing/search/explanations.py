"""Where a tool comes for a request, and why, also if it is a draft or had another example. Nothing is stored."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from registry.lifecycle.stages import Standing
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.capabilities import compiled_entry
from registry.models import Capability
from registry.proposals import entries
from registry.snapshot import CapabilityEntry, Snapshot
from routing.search.findings import Finding, find
from routing.search.intent.requests import read_intent
from routing.search.intent.tools import Suitability, suitability
from routing.search.listing import Permitted
from routing.search.ranking.documents import Document
from routing.search.ranking.encoders import EncoderFailed
from routing.search.ranking.index import Supposed, View, index_of, indexer
from routing.search.ranking.scores import Candidate, rank
from routing.search.terms import terms


@dataclass(frozen=True)
class Placing:
    candidate: Candidate
    # Among the tools that a search gives, from 1. None if it is not one of them.
    place: int | None
    is_triggered: bool
    # Whether routing passes it over, because the request asks for something that it does not do.
    is_ruled_out: bool
    # The request's words that the tool has, and those that it lacks.
    shared: list[str]
    lacking: list[str]


def as_searched(snapshot: Snapshot, standing: Standing) -> CapabilityEntry | None:
    """The tool to search for in the console: a live one as it is now, and any other as it is proposed."""
    row, proposal = standing.row, standing.proposal
    is_unpublished = row is None or row.state == Capability.State.DRAFT
    kind = KINDS["capabilities"]
    if proposal and is_unpublished and (entry := entries.merged_entry(proposal, entries.entry_of(kind, row))):
        # Search reads no route, and its service may be only proposed too.
        return compiled_entry(entry | {"endpoint_config": []}, {})
    return snapshot.capabilities.get(standing.name) if row else None


def supposing(permitted: Permitted, tool: CapabilityEntry) -> Permitted:
    """The permitted tools, with this one live among them or in place of the one with its name."""
    if any(each is tool for each in permitted.tools):
        return permitted
    index = index_of(permitted.snapshot).including(tool)
    names = sorted({each.name for each in (*permitted.tools, tool)})
    view = View(index, [index.rows[name] for name in names])
    if vectors := indexer.vectors:
        try:
            view.matrix = vectors.matrix_with(index.documents, [index.documents[index.rows[tool.name]]])
        except EncoderFailed as error:
            indexer.give_up(error)
    return Supposed(index.snapshot, [index.snapshot.capabilities[name] for name in names], view)


def placings(finding: Finding, names: Collection[str]) -> dict[str, Placing]:
    """Explain where each of these tools came in a result of `find`, however low that was."""
    if not names:
        return {}
    text = finding.wanted_text
    scored = {each.tool.name: each for each in rank(finding.view, text, names).candidates}
    places = {each.tool.name: place for place, each in enumerate(finding.candidates, 1)}
    intent, found = read_intent(text), {}
    for name in names:
        document, is_triggered = scored[name].document, name in finding.triggered
        is_ruled_out = suitability(document.purpose, intent, is_triggered=is_triggered) is Suitability.RULED_OUT
        found[name] = Placing(scored[name], places.get(name), is_triggered, is_ruled_out, *_words(document, text))
    return found


def placing_of(permitted: Permitted, text: str, name: str) -> Placing:
    return placings(find(permitted, text), [name])[name]


def _words(document: Document, text: str) -> tuple[list[str], list[str]]:
    """Split a request's words into those that the tool has and those that it lacks."""
    known = document.weighted_terms()
    shared: list[str] = []
    lacking: list[str] = []
    for word in dict.fromkeys(re.findall(r"[^\W_]+", text)):
        own = terms(word)
        if not (common := [term for term in own if term in known]):
            lacking += [word] if own else []
        else:
            # A run of Chinese is many terms, of which the pairs say most.
            shared += [word] if common == own else [term for term in common if len(term) > 1] or common
    return list(dict.fromkeys(shared)), lacking
