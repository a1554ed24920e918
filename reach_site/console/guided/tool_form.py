"""One form for a whole tool, so that it can be tested before any of it is saved."""

from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit.admin.forms import LinesField, LongTextField, SelectField, TicksField
from reach_base import exact_json
from reach_base.presets import PRESETS
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import declared_names
from reach_site.console.guided.parameters import MAX_ROWS, Parameters, placements_field
from reach_site.console.guided.schema_fields import SchemaFields, show_problems
from reach_site.console.guided.service_page import name_field
from registry.adapters.base import Adapter
from registry.kinds import KINDS
from registry.kinds.base import Document
from registry.models import Action, Sensitivity

# Which of an endpoint's settings are needed often depends on its operation, so only a long list is folded.
UNFOLDED_SETTINGS = 9
# Each with its timeout in milliseconds and its retries.
TIMEOUT_PRESETS = [
    (gettext_lazy("Query"), 3000, 1),
    (gettext_lazy("Export"), 15_000, 0),
    (gettext_lazy("Third party"), 5000, 2),
    (gettext_lazy("Database"), 2000, 0),
]


class ToolForm(forms.Form):
    # What the entry was when the form was opened, and the test whose reply is shown.
    revision = forms.CharField(widget=forms.HiddenInput, required=False)
    task = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, data: QueryDict | None, entry: Document, adapter: type[Adapter], values: dict[str, str]) -> None:
        super().__init__(data)
        self._entry = entry
        routes = entry["endpoint_config"]
        route, *self.other_routes = routes if isinstance(routes, list) else [routes]
        if "name" not in entry:
            self.fields["name"] = name_field(_("Tool name"), "query_order")
        # An action that the request implies must follow the request when that is edited.
        implied = "action" in entry and not self.other_routes and entry["action"] == adapter.default_action(route)
        self._base = {name: value for name, value in entry.items() if not (implied and name == "action")}
        self.about, self.timing, self.shaping = (SchemaFields(self, "", each, self._base) for each in _sections())
        self._placements = placements_field(adapter.endpoint_schema)
        rules = dict(adapter.endpoint_schema.get("properties", {}))
        table = rules.pop(self._placements, None)
        settings = adapter.endpoint_schema | {"properties": rules}
        self.endpoint = SchemaFields(self, "endpoint_config", settings, route, UNFOLDED_SETTINGS)
        places = table["additionalProperties"]["properties"]["in"]["enum"] if table else []
        schema = entry["input_schema"]
        self.parameters = Parameters(data, schema, route.get(self._placements, {}), places, values)
        if len(declared_names(schema)) > min(len(schema.get("properties", {})), MAX_ROWS):
            help_text = _("As a JSON object. This tool has parameters that rows cannot show, which are kept.")
            self.fields["values"] = LongTextField(label=_("More values"), required=False, help_text=help_text)
        self._add_result_fields()

    def is_complete(self) -> bool:
        return all([self.is_valid(), self.parameters.formset.is_bound, self._rows_are_valid()])

    def document(self) -> Document:
        """The entry, as far as the form's fields could be read. It has the output schema that is stored."""
        self.is_valid()
        document = self._base | {"name": self.cleaned_data.get("name", self._entry.get("name", ""))}
        for section in (self.about, self.timing, self.shaping):
            values = section.values()
            for name in (field.name for field in section.every):
                document.pop(name, None)
                document |= {name: values[name]} if name in values else {}
        document["input_schema"], placed = self.parameters.definition()
        route = self.endpoint.values()
        if placed or route.get(self._placements):
            route[self._placements] = placed
        document["endpoint_config"] = [route, *self.other_routes] if self.other_routes else route
        if {"mask", "presets"} & set(self.changed_data):
            document["mask"] = self._masks()
        return {name: value for name, value in document.items() if name != "mask" or value}

    def test_values(self) -> Document:
        values = self.parameters.test_values()
        try:
            more = exact_json.loads_strict(self.cleaned_data.get("values") or "{}")
        except InvalidInput:
            more = None
        if isinstance(more, dict):
            return more | values
        self.add_error("values", _("Write a JSON object."))
        return values

    def refuse(self, problems: tuple[Problem, ...]) -> None:
        rows = {form.cleaned_data["name"]: form for form in self.parameters.rows()}
        for problem in problems:
            if form := rows.get(problem.field.removeprefix(f"endpoint_config.{self._placements}.")):
                form.add_error("name", problem.message)
            else:
                message = problem.message.replace("in input_schema", _("below"))
                show_problems(self, [Problem(problem.field, message)])

    def _rows_are_valid(self) -> bool:
        formset = self.parameters.formset
        return formset.is_valid() and not any(form.errors for form in formset)

    def _add_result_fields(self) -> None:
        masks = self._entry.get("mask", ())
        self.kept_masks = [
            each for each in masks if isinstance(each, dict) and list(each) not in (["preset"], ["field"])
        ]
        plain = [{"field": each} if isinstance(each, str) else each for each in masks if each not in self.kept_masks]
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
        stored = [("stored", _("The schema that is stored"))] if "output_schema" in self._entry else []
        self.fields["output_schema"] = SelectField(
            label=_("Check replies against"),
            required=False,
            choices=[*stored, ("none", _("Nothing")), ("inferred", _("The schema inferred from the test"))],
            help_text=_("Agents are told the schema, and a reply that does not fit it fails."),
        )

    def _masks(self) -> list[Any]:
        fields = [{"field": path} if path in PRESETS else path for path in self.cleaned_data.get("mask", ())]
        return [*fields, *self.kept_masks, *({"preset": name} for name in self.cleaned_data.get("presets", ()))]


def _sections() -> list[Document]:
    about = {
        "description": (_("Description"), _("What it does, when to use it, when not to, and what it changes.")),
        "action": (_("Kind of call"), _("A write needs a grant to write, and is never sent twice.")),
        "sensitivity": (_("Sensitivity"), _("Financial and restricted calls wait for approval.")),
        "tags": (_("Tags"), _("One a line.")),
        "examples": (_("Example requests"), _("What a user might ask, one a line.")),
    }
    timing = {
        "timeout_ms": (_("Timeout (ms)"), _("For all attempts together.")),
        "retries": (_("Retries"), _("After a system error, and only where that is safe.")),
    }
    shaping = {
        "summary_fields": (_("Keep only"), _("One field a line. Left blank, all are kept.")),
        "summary_template": (_("Summary line"), _("Such as: Order {id} is {status}, with {#items} items.")),
        "rename": (_("Rename"), _("The service's name, then the new one. Everything else here uses the new one.")),
        "max_output_size": (_("Size limit (bytes)"), _("A longer result is cut, and says how to get the rest.")),
    }
    rules = KINDS["capabilities"].schema["properties"]
    labels = {"labels": dict([*Action.choices, *Sensitivity.choices])}
    return [
        {
            "properties": {
                name: rules[name] | labels | {"title": title, "description": text}
                for name, (title, text) in each.items()
            }
        }
        for each in (about, timing, shaping)
    ]
