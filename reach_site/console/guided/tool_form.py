"""One form for a whole tool, so that it can be tested before any of it is saved."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_base.pages.forms import LinesField, SelectField, TicksField
from reach_base.problems import Problem, join_path
from reach_base.redaction.presets import PRESETS
from reach_base.schemas import Schema, declared_names, object_schema
from reach_site.console.guided.parameters import MAX_ROWS, Parameters, placements_field
from reach_site.console.guided.problems import form_labels, in_form_words, sentence, show_problems
from reach_site.console.guided.service_pages import name_field
from reach_site.console.guided.workspace import revision_field
from registry.adapters import adapter_class
from registry.adapters.base import Adapter
from registry.admin.fields import SchemaFields, named_choices
from registry.admin.nested import NestedField
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.manifests.kinds.resilience import ROUTE_OPTIONS
from registry.manifests.labels import entry_schema, route_schema, titled_fields

# Which of an endpoint's settings are needed often depends on its operation, so only a long list is folded.
UNFOLDED_SETTINGS = 9
# Each with its timeout in milliseconds and its retries.
TIMEOUT_PRESETS = [
    (gettext_lazy("Query"), 3000, 1),
    (gettext_lazy("Export"), 15_000, 0),
    (gettext_lazy("Third party"), 5000, 2),
    (gettext_lazy("Database"), 2000, 0),
]
_KIND = KINDS["capabilities"]
_ABOUT = ("description", "action", "sensitivity", "tags", "examples")
_TIMING = ("timeout_ms", "retries")
_SHAPING = ("summary_fields", "summary_template", "rename", "max_output_size")
# These have controls of their own or none. Any other field of the kind is offered under Advanced.
_APART = {"name", "state", "adapter", "input_schema", "endpoint_config", "output_schema", "mask", *_KIND.admin_fields}


class ToolForm(forms.Form):
    # The test whose reply is shown.
    task = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(
        self, data: QueryDict | None, entry: Document, services: Mapping[str, str], values: dict[str, str]
    ) -> None:
        """`services` has the adapter of each service that the person may use, and `values` are for the test."""
        super().__init__(data)
        self._entry = entry
        routes = entry["endpoint_config"]
        route, *others = routes if isinstance(routes, list) else [routes]
        self._adapter = adapter_class(services[route["service"]])
        self.fields |= revision_field(entry)
        if "name" not in entry:
            self.fields["name"] = name_field(_("Tool name"), "query_order")
        # An action that the request implies must follow the request when that is edited.
        implied = "action" in entry and not others and entry["action"] == self._adapter.suggested_action(route)
        self._base = {name: value for name, value in entry.items() if not (implied and name == "action")}
        self.about, self.timing, self.shaping, self.advanced = (
            SchemaFields(self, "", schema, self._base) for schema in _sections(entry)
        )
        self._add_route_fields(route, others, services)
        table = self._adapter.endpoint_schema.get("properties", {}).get(self._placements)
        places = table["additionalProperties"]["properties"]["in"]["enum"] if table else []
        schema = entry["input_schema"]
        self.parameters = Parameters(data, schema, route.get(self._placements, {}), places, values)
        rows = list(schema.get("properties", {}))[:MAX_ROWS]
        if len(declared_names(schema)) > len(rows) or schema.get("additionalProperties"):
            rule = {"properties": {name: {"x-hidden": True} for name in rows}, "allOf": [schema], "x-always-set": True}
            help_text = _("For the parameters that have no row above. Their definitions are kept as they are.")
            self.fields["values"] = NestedField(
                rule, {}, schema, label=_("More values"), required=False, help_text=help_text
            )
        self._add_result_fields()

    def is_complete(self) -> bool:
        rows = self.parameters.formset
        return all([self.is_valid(), rows.is_valid()]) and not any(form.errors for form in rows)

    def document(self) -> Document:
        """Return the tool's entry, as far as the fields could be read, with the output schema that is stored."""
        self.is_valid()
        document = self._base | {"name": self.cleaned_data.get("name", self._entry.get("name", ""))}
        for section in (self.about, self.timing, self.shaping, self.advanced):
            document = section.values(document)
        document["input_schema"], placed = self.parameters.definition()
        route = self.endpoint.values()
        route["service"] = self.cleaned_data.get("endpoint_config.service") or route["service"]
        if placed or route.get(self._placements):
            route[self._placements] = placed
        others = self.cleaned_data.get("routes")
        document["endpoint_config"] = [route, *others] if others else route
        if "action" not in document and not others and (action := self._suggested_action(route)):
            document["action"] = action
        if {"mask", "presets", "patterns"} & set(self.changed_data):
            document["mask"] = self._masks()
        return {name: value for name, value in document.items() if name != "mask" or value}

    def clean(self) -> dict[str, Any]:
        """Check the types of the values that the page's script sends, as the rest of the form relies on them."""
        for name, kind in (("routes", list), ("patterns", list), ("values", dict)):
            if not isinstance(self.cleaned_data.get(name) or kind(), kind):
                self.add_error(name, _("This cannot be read."))
        return self.cleaned_data

    def test_values(self) -> Document:
        return (self.cleaned_data.get("values") or {}) | self.parameters.test_values()

    def refuse_values(self, problems: Iterable[Problem]) -> None:
        others = self.parameters.refuse_values(problems)
        show_problems(self, (each.under("values") if "values" in self.fields else each for each in others))

    def refuse(self, problems: Iterable[Problem]) -> None:
        """Show each of the entry's problems beside the field or parameter row that it concerns."""
        rows = {form.cleaned_data["name"]: form for form in self.parameters.rows()}
        for problem in problems:
            field = problem.field.replace("endpoint_config[0]", "endpoint_config")
            needed = re.match(r"[{$](.+?)}? needs a value, so", problem.message)
            if needed and needed[1] in rows:
                rows[needed[1]].add_error("required", _("Tick Required: the endpoint needs a value for it."))
            elif form := rows.get(field.removeprefix(f"endpoint_config.{self._placements}.")):
                form.add_error("name", sentence("", in_form_words(problem.message, form_labels(self))))
            elif (inner := re.fullmatch(r"input_schema\.properties\.([^.]+)\.?(.*)", field)) and inner[1] in rows:
                rows[inner[1]].refuse([Problem(inner[2].replace("properties.", ""), problem.message)])
            else:
                show_problems(self, [Problem(self._field_of(field), problem.message)])

    def _field_of(self, path: str) -> str:
        """Translate a path in the entry to the field that shows it, where their names differ."""
        if not (found := re.fullmatch(r"(endpoint_config|mask)\[(\d+)\]\.?(.*)", path)):
            return path
        position, lines = int(found[2]), len(self.cleaned_data.get("mask", ()))
        if found[1] == "endpoint_config":
            return join_path(f"routes[{position - 1}]", found[3])
        return path if position < lines else join_path(f"patterns[{position - lines}]", found[3])

    def _suggested_action(self, route: Document) -> str | None:
        """Return the action that the endpoint suggests, or None if that is the default anyway."""
        if (endpoint := valid_endpoint(self._adapter, route)) is None:
            return None
        action = self._adapter.suggested_action(endpoint)
        return action if action != self._adapter.default_action(endpoint) else None

    def _add_route_fields(self, route: Document, others: list[Document], services: Mapping[str, str]) -> None:
        alike = [name for name, adapter in services.items() if adapter == self._adapter.name]
        if len(alike) > 1:
            self.fields["endpoint_config.service"] = SelectField(
                label=_("Service"), required=False, choices=list(named_choices(alike)), initial=route["service"]
            )
        self._placements = placements_field(self._adapter.endpoint_schema)
        schema = route_schema(self._adapter, route)
        schema["properties"] = {
            name: rule | {"x-folded": name in ROUTE_OPTIONS}
            for name, rule in schema["properties"].items()
            if name != self._placements
        }
        self.endpoint = SchemaFields(self, "endpoint_config", schema, route, UNFOLDED_SETTINGS)
        self.fields["routes"] = NestedField(
            {"type": "array", "items": {"anyOf": _route_forms(services)}},
            others or None,
            label=_("Further routes"),
            required=False,
            help_text=_("Tried in turn when the endpoint above cannot be used. The test does not use them."),
        )

    @property
    def service(self) -> forms.BoundField | None:
        return self["endpoint_config.service"] if "endpoint_config.service" in self.fields else None

    def _add_result_fields(self) -> None:
        masks = self._entry.get("mask", ())
        patterns = [each for each in masks if isinstance(each, dict) and list(each) not in (["preset"], ["field"])]
        plain = [{"field": each} if isinstance(each, str) else each for each in masks if each not in patterns]
        self.fields["mask"] = LinesField(
            label=_("Hide fields"),
            required=False,
            initial="\n".join(each["field"] for each in plain if "field" in each),
            help_text=_("One a line, such as customer.phone."),
        )
        self.fields["presets"] = TicksField(
            label=_("Hide anywhere"),
            required=False,
            choices=[(name, name.replace("_", " ")) for name in PRESETS],
            initial=[each["preset"] for each in plain if "preset" in each],
        )
        self.fields["patterns"] = NestedField(
            {"type": "array", "items": titled_fields(_KIND)["mask"]["items"]["anyOf"][-1]},
            patterns or None,
            label=_("Hide by pattern"),
            required=False,
            help_text=_("Text that fits a regular expression or a kind of data, in one field or anywhere."),
        )
        stored = [("stored", _("The fields that are stored"))] if "output_schema" in self._entry else []
        self.fields["output_schema"] = SelectField(
            label=_("Check replies against"),
            required=False,
            choices=[*stored, ("none", _("Nothing")), ("inferred", _("The fields of the test's reply"))],
            help_text=_("Agents are told the fields and their types, and a reply that does not fit them fails."),
        )

    def _masks(self) -> list[Any]:
        fields = [{"field": path} if path in PRESETS else path for path in self.cleaned_data.get("mask", ())]
        presets = [{"preset": name} for name in self.cleaned_data.get("presets", ())]
        return [*fields, *(self.cleaned_data.get("patterns") or ()), *presets]


def valid_endpoint(adapter: type[Adapter], route: Document) -> Document | None:
    """Return a route's endpoint settings, or None while they are half typed and the adapter cannot judge them."""
    endpoint = {name: value for name, value in route.items() if name != "service" and name not in ROUTE_OPTIONS}
    return None if Schema(adapter.endpoint_schema).problems(endpoint) else endpoint


def _sections(entry: Document) -> list[Document]:
    placed = {*_ABOUT, *_TIMING, *_SHAPING, *_APART}
    advanced = entry_schema(_KIND, *(name for name in _KIND.schema["properties"] if name not in placed))
    # Only an admin may waive approval, on the tool's own page.
    if entry.get("requires_approval") is not False:
        advanced["properties"]["requires_approval"]["enum"] = [True]
    return [*(entry_schema(_KIND, *names) for names in (_ABOUT, _TIMING, _SHAPING)), advanced]


def _route_forms(services: Mapping[str, str]) -> list[Document]:
    """Return the schema of a further route for each adapter. The chosen service selects among them."""
    adapters: dict[type[Adapter], list[str]] = {}
    for name, adapter in services.items():
        adapters.setdefault(adapter_class(adapter), []).append(name)
    return [
        object_schema({"service": {"title": _("Service"), "enum": names}} | schema["properties"], *schema["required"])
        for adapter, names in adapters.items()
        if (schema := route_schema(adapter, {}))
    ]
