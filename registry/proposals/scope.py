"""Decides what an owner may propose or fetch, and who may see or publish a proposal."""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from django.db.models import Exists, OuterRef, Q, QuerySet

from reach_base.addresses import url_problem
from reach_base.exact_json import same
from reach_base.http.messages import Origin
from reach_base.problems import Problem
from registry.access import ownership
from registry.access.approvers import published_by
from registry.adapters import adapter_class
from registry.adapters.http.endpoint import path_steps
from registry.manifests.kinds.base import Document, Kind, no_such
from registry.models import Pause, Person, Proposal, ProposalService, Service
from registry.proposals.entries import Key, by_key, fallback_of, open_proposals, pending
from registry.roles import Author, is_admin, sees_everything

_NONE = Q(pk__in=[])


def own_proposals(person: Person) -> QuerySet[Proposal]:
    return Proposal.objects.filter(_is_own(person))


def reviewable(person: Person) -> QuerySet[Proposal]:
    """Select the pending proposals that the person may decide on."""
    return pending() if is_admin(person) else Proposal.objects.filter(_is_theirs_to_publish(person))


def visible_proposals(person: Person) -> QuerySet[Proposal]:
    """Select the proposals that the person may see. Unsent work is hidden even from admins and auditors."""
    others = Q(private=False) if sees_everything(person) else _is_theirs_to_publish(person)
    return Proposal.objects.filter(others | _is_own(person))


def _is_own(person: Person) -> Q:
    """Match proposals that concern only the person's teams, row by row, so that one page of a long list is cheap."""
    if not (teams := list(ownership.owned_teams(person).values_list("pk", flat=True))):
        return _NONE
    links = Proposal.teams.through.objects.filter(proposal=OuterRef("pk"))
    return Q(Exists(links.filter(team__in=teams)), ~Exists(links.exclude(team__in=teams)))


def _is_theirs_to_publish(person: Person) -> Q:
    if not (services := published_by(person)):
        return _NONE
    elsewhere = ProposalService.objects.filter(proposal=OuterRef("pk")).exclude(name__in=services)
    return Q(~Exists(elsewhere), status=Proposal.Status.PENDING, section="capabilities")


def may_fetch(author: Author, url: str) -> bool:
    """Whether a description may be fetched from here. An owner's must be at one of their published services."""
    if url_problem(url):
        return False
    if author.person is None or author.is_admin:
        return True
    paused = Pause.objects.filter(scope=Pause.Scope.SERVICE).values("name")
    usable = set(ownership.owned_services(author.person).filter(enabled=True).exclude(name__in=paused))
    urls = {service: adapter_class(service.adapter).base_url(service.config) for service in Service.objects.all()}
    bases = {
        service: path_steps(urlsplit(base).path)
        for service, base in urls.items()
        if base and Origin.of(base) == Origin.of(url)
    }
    written = path_steps(urlsplit(url).path)
    # Servers differ about whether `..` climbs.
    resolved = path_steps(posixpath.normpath("/" + "/".join(written)))
    return all(usable & _closest(bases, steps) for steps in (written, resolved))


def _closest(bases: dict[Service, list[str]], steps: list[str]) -> set[Service]:
    """Find the services that a path belongs to: those with the longest base above it, or all if it is under none."""
    above = [base for base in bases.values() if steps[: len(base)] == base]
    return {service for service, base in bases.items() if not above or base == max(above, key=len)}


class Scope:
    """What one owner's teams own or have proposed. Its messages name nothing of other teams."""

    def __init__(self, person: Person) -> None:
        self._person = person
        self.teams = {team.name: team for team in ownership.owned_teams(person)}
        self._open = own_proposals(person).filter(status__in=Proposal.OPEN)
        # Each with the name of its team.
        self.services: dict[str, str] = dict(ownership.owned_services(person).values_list("name", "team__name"))
        for proposed in self._open.filter(section="services").values_list("services", flat=True):
            self.services |= proposed

    @cached_property
    def waiting(self) -> dict[Key, Proposal]:
        """The teams' open proposals, drafts included."""
        return by_key(self._open)

    @cached_property
    def capabilities(self) -> set[str]:
        live = ownership.owned_capabilities(self._person).values_list("name", flat=True)
        return {*live, *(name for section, name in self.waiting if section == "capabilities")}

    def is_foreign(self, kind: Kind[Any], name: str, live: Document | None) -> bool:
        """Whether another team has this name, or has proposed it."""
        if live and not self.services.keys() >= set(kind.services_in(live)):
            return True
        return (kind.section, name) in self._all_waiting and (kind.section, name) not in self.waiting

    def completed(self, kind: Kind[Any], document: Document, live: Document | None) -> Document:
        """Fill in an owner's entry with its defaults, its team, and the admin-only fields that it leaves out."""
        kept = {name: value for name, value in (live or {}).items() if kind.is_for_admins(name, value)}
        if kind.section == "services" and not document.get("team"):
            only_team = next(iter(self.teams)) if len(self.teams) == 1 else ""
            document = document | {"team": live["team"] if live else only_team}
        replaced = [f"{name}_{source}" for name in document for source in ("env", "file")]
        return kind.with_defaults({name: kept[name] for name in kept if name not in replaced} | document)

    def problems(self, kind: Kind[Any], document: Document, live: Document | None) -> Iterator[Problem]:
        """Find what an owner may not do: set admin-only fields, or use another team's services and tools."""
        present = live or kind.with_defaults({})
        for name, value in document.items():
            # A secret that is typed in takes the place of the variable or file that it came from.
            replaced = value == "" and name.rpartition("_")[0] in document
            if kind.is_for_admins(name, value) and not same(value, present.get(name)) and not replaced:
                yield Problem(name, "only an admin may set this")
        if kind.section == "services":
            if live and document["team"] != live["team"]:
                yield Problem("team", "only an admin may hand a service to another team")
            elif document["team"] not in self.teams:
                yield Problem("team", f"must be one of your teams: {', '.join(self.teams)}")
            return
        field = "service" if kind.section == "credentials" else "endpoint_config"
        for service in kind.services_in(document):
            if service not in self.services:
                yield no_such("service", service, field, self.services)
        fallback = fallback_of(document)
        if fallback and fallback != fallback_of(live) and fallback not in self.capabilities:
            yield no_such("capability", fallback, "fallback.capability", self.capabilities)

    @cached_property
    def _all_waiting(self) -> set[Key]:
        return set(open_proposals().values_list("section", "name"))
