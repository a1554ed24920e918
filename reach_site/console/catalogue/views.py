"""Only what `_card` picks reaches the page: never a route, a service or a credential."""

from collections import Counter
from itertools import islice
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Prefetch, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from audit.admin.display import badge
from reach_site.console.catalogue.parameters import parameters
from registry.admin.base import person_of
from registry.compiled import CapabilityEntry
from registry.models import Capability, Route, Rule
from registry.ownership import catalogued_capabilities

PAGE_SIZE = 20
MAX_PARAMETERS = 100
MAX_QUERY_LENGTH = 200


def catalogue(request: HttpRequest) -> HttpResponse:
    query, tag = request.GET.get("q", "").strip(), request.GET.get("tag", "")
    too_long = len(query) > MAX_QUERY_LENGTH
    listed = Capability.objects.none() if too_long else _matching(catalogued_capabilities(person_of(request)), query)
    # Tags are stored as JSON text, which the two databases would not match alike.
    tagged = list(listed.values_list("pk", "tags"))
    tags = Counter(each for _pk, own in tagged for each in set(own))
    page = Paginator([pk for pk, own in tagged if not tag or tag in own], PAGE_SIZE).get_page(request.GET.get("page"))
    routes = Prefetch("routes", Route.objects.select_related("service__team"))
    holding = list(Rule.objects.filter(effect=Rule.Effect.APPROVE))
    context = {
        "title": _("Catalogue"),
        "cards": [_card(row, holding) for row in listed.filter(pk__in=list(page)).prefetch_related(routes)],
        "page": page,
        "query": query,
        "too_long": too_long,
        "max_length": MAX_QUERY_LENGTH,
        "tag": tag,
        "tags": sorted((({tag: 0} if tag else {}) | tags).items()),
    }
    return TemplateResponse(request, "catalogue/list.html", admin.site.each_context(request) | context)


def _matching(rows: QuerySet[Capability], query: str) -> QuerySet[Capability]:
    for word in query.split():
        places = {f"{field}__icontains": word for field in ("name", "description", "tags", "examples")}
        rows = rows.filter(Q(**places, _connector=Q.OR))
    return rows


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
