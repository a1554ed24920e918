"""Only what `_card` picks reaches the page: never a route, a service or a credential."""

from itertools import islice
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from reach_base.pages.display import badge
from reach_site.console.catalogue.parameters import parameters
from reach_site.console.tool_home.links import with_home_page
from registry.access.ownership import catalogued_capabilities
from registry.admin.base import person_of
from registry.models import Capability, Route, Rule
from registry.snapshot import CapabilityEntry, current_snapshot
from routing.search.catalogue import Matches, catalogue_of

PAGE_SIZE = 20
MAX_PARAMETERS = 100
MAX_QUERY_LENGTH = 200
# The commonest are offered.
MAX_TAGS = 200


def catalogue(request: HttpRequest) -> HttpResponse:
    query, tag, person = request.GET.get("q", "").strip(), request.GET.get("tag", ""), person_of(request)
    too_long = len(query) > MAX_QUERY_LENGTH
    whole = catalogue_of(current_snapshot(), person)
    searched = whole.tagged(tag) if tag else whole
    found = Matches([]) if too_long else searched.search(query) if query else Matches(searched.names)
    page = Paginator(found.names, PAGE_SIZE).get_page(request.GET.get("page"))
    routes = Prefetch("routes", Route.objects.select_related("service__team"))
    rows = {
        row.name: row for row in catalogued_capabilities(person).filter(name__in=list(page)).prefetch_related(routes)
    }
    holding, homes = list(Rule.objects.filter(effect=Rule.Effect.APPROVE)), with_home_page(person, rows)
    context = {
        "title": _("Catalogue"),
        "cards": [_card(rows[name], holding) | {"has_home": name in homes} for name in page if name in rows],
        "are_remote": found.are_remote,
        "page": page,
        "query": query,
        "too_long": too_long,
        "max_length": MAX_QUERY_LENGTH,
        "tag": tag,
        "tags": sorted((dict(whole.tags[:MAX_TAGS]) | ({tag: len(searched.names)} if tag else {})).items()),
    }
    return TemplateResponse(request, "catalogue/list.html", admin.site.each_context(request) | context)


def _card(row: Capability, holding: list[Rule]) -> dict[str, Any]:
    fields = list(islice(parameters(row.input_schema), MAX_PARAMETERS + 1))
    return {
        "name": row.name,
        "description": row.description,
        "tags": row.tags,
        "examples": row.examples,
        "action": badge(row.action, row.get_action_display()),
        "approval": _approval(row, holding),
        "team_only": row.visibility == Capability.Visibility.TEAM,
        "teams": sorted({route.service.team.name for route in row.routes.all() if route.service.team}),
        "parameters": fields[:MAX_PARAMETERS],
        "more": len(fields) > MAX_PARAMETERS,
    }


def _approval(row: Capability, holding: list[Rule]) -> str:
    if row.requires_approval or (row.requires_approval is None and CapabilityEntry.of(row).held_by_default):
        return _("Every call needs approval")
    if any(rule.covers(row.name) for rule in holding):
        return _("Some calls may need approval")
    return _("Needs no approval, unless a call is risky")
