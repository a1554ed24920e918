"""The catalogue of live tools, for everyone who can log in. It never shows a route, a service or a credential."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from reach_base import exact_json
from reach_base.pages.display import badge
from reach_base.pages.views import paginate, render_page
from reach_base.schemas.parts import referred
from registry.access.ownership import catalogued_capabilities
from registry.admin.base import person_of
from registry.admin.links import with_home_page
from registry.models import Capability, Route, Rule
from registry.snapshot import CapabilityEntry, current_snapshot
from routing.search.catalogue import Matches, catalogue_of

PAGE_SIZE = 20
MAX_PARAMETERS = 100
MAX_QUERY_LENGTH = 200
# The commonest are offered.
MAX_TAGS = 200
# A schema may refer to itself.
MAX_DEPTH = 3

_TYPES = {
    "string": _("text"),
    "integer": _("whole number"),
    "number": _("number"),
    "boolean": _("yes or no"),
    "object": _("group of fields"),
    "array": _("list"),
    "null": _("nothing"),
}
_LIMITS = {
    "default": _("Default: %s"),
    "const": _("Always: %s"),
    "format": _("Format: %s"),
    "minimum": _("At least %s"),
    "exclusiveMinimum": _("More than %s"),
    "maximum": _("At most %s"),
    "exclusiveMaximum": _("Less than %s"),
    "maxLength": _("Up to %s characters"),
    "maxItems": _("Up to %s items"),
}

Part = dict[str, Any]


def catalogue(request: HttpRequest) -> HttpResponse:
    query, tag, person = request.GET.get("q", "").strip(), request.GET.get("tag", ""), person_of(request)
    too_long = len(query) > MAX_QUERY_LENGTH
    whole = catalogue_of(current_snapshot(), person)
    searched = whole.tagged(tag) if tag else whole
    found = Matches([]) if too_long else searched.search(query) if query else Matches(searched.names)
    page = paginate(request, found.names, PAGE_SIZE)
    routes = Prefetch("routes", Route.objects.select_related("service__team"))
    listed = catalogued_capabilities(person).filter(name__in=list(page)).prefetch_related(routes)
    rows = {row.name: row for row in listed}
    holding, homes = list(Rule.objects.filter(effect=Rule.Effect.APPROVE)), with_home_page(person, rows)
    context = {
        "cards": [_card(rows[name], holding) | {"has_home": name in homes} for name in page if name in rows],
        "are_remote": found.are_remote,
        "page": page,
        "query": query,
        "too_long": too_long,
        "max_length": MAX_QUERY_LENGTH,
        "tag": tag,
        "tags": sorted((dict(whole.tags[:MAX_TAGS]) | ({tag: len(searched.names)} if tag else {})).items()),
    }
    return render_page(request, "catalogue/list.html", _("Catalogue"), **context)


def _card(row: Capability, holding: list[Rule]) -> dict[str, Any]:
    """Return what the page shows of a tool. Nothing else reaches the template."""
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
        return gettext("Every call needs approval")
    if any(rule.covers(row.name) for rule in holding):
        return gettext("Some calls may need approval")
    return gettext("Needs no approval, unless a call is risky")


@dataclass(frozen=True)
class Parameter:
    # Such as `lines[].sku`.
    path: str
    type: str
    required: bool
    description: str
    limits: list[str]


def parameters(schema: Part) -> Iterator[Parameter]:
    """Yield a schema's properties as the rows of a table that needs no knowledge of JSON Schema."""
    return _fields(schema, _resolved(schema, schema), "", MAX_DEPTH)


def _fields(root: Part, holder: Part, prefix: str, depth: int) -> Iterator[Parameter]:
    for name, given in holder.get("properties", {}).items() if depth else ():
        part = _resolved(root, given)
        item = _resolved(root, part.get("items"))
        kind = _type(root, part)
        if inner := _type(root, item):
            kind = gettext("list, each %(type)s") % {"type": inner}
        required = name in holder.get("required", ())
        limits = [*_limits(part), *_limits(item)]
        yield Parameter(prefix + name, kind or gettext("any"), required, part.get("description", ""), limits)
        yield from _fields(root, item or part, f"{prefix}{name}{'[]' if item else ''}.", depth - 1)


def _resolved(root: Part, given: Any) -> Part:
    """Return a schema merged with what it refers to, and with its one alternative if the only other is null."""
    part = given if isinstance(given, dict) else {}
    if len(choices := [one for one in _alternatives(part) if one.get("type") != "null"]) == 1:
        part = choices[0] | {name: value for name, value in part.items() if name not in ("anyOf", "oneOf")}
    target = referred(root, part["$ref"]) if "$ref" in part else None
    return target | part if isinstance(target, dict) else part


def _alternatives(part: Part) -> list[Part]:
    return [one for one in (*part.get("anyOf", ()), *part.get("oneOf", ())) if isinstance(one, dict)]


def _type(root: Part, part: Part) -> str:
    names: list[str] = []
    for one in (part, *(_resolved(root, each) for each in _alternatives(part))):
        given = one.get("type", [])
        names += [given] if isinstance(given, str) else given
    return " / ".join(str(_TYPES[name]) for name in dict.fromkeys(names))


def _limits(part: Part) -> Iterator[str]:
    if "enum" in part:
        yield gettext("One of: %s") % ", ".join(map(_text, part["enum"]))
    yield from (wording % _text(part[name]) for name, wording in _LIMITS.items() if name in part)


def _text(value: Any) -> str:
    return value if value and isinstance(value, str) else exact_json.dumps_text(value)
