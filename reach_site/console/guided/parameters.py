"""A tool's parameters as rows. A row changes only what it shows, so the rest of a schema survives."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from reach_base import exact_json
from reach_base.pages.forms import LongTextField, SelectField, TextField
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import Schema
from reach_site.console.guided.parameter_rules import (
    DETAILS,
    TYPES,
    details_of,
    edited_rule,
    facts_of,
    typed_value,
    with_properties,
)
from reach_site.console.guided.problems import in_form_words, place_in_words, sentence, show_problems
from registry.admin.nested import NestedField, Outline
from registry.manifests.kinds.base import Document

# Django reads at most 1,000 fields of a request. Further parameters are kept as they are.
MAX_ROWS = 80
# The types whose test value is not simply typed in, each with the rule for a parameter that is not yet saved.
_VALUE_RULES: dict[str, Document] = {
    **{name: {"type": name} for name in ("boolean", "array", "object")},
    **{f"{name}[]": {"type": "array", "items": {"type": name}} for name in ("string", "number")},
    "other": {},
}
_DETAILS_SCHEMA = Schema(DETAILS)


def placements_field(endpoint_schema: Document) -> str:
    """The endpoint's table that says where each parameter goes, if it has one: its entries have an `in`."""
    rules = endpoint_schema.get("properties", {}).items()
    tables = ((name, rule.get("additionalProperties")) for name, rule in rules)
    return next((name for name, entry in tables if isinstance(entry, dict) and "in" in entry.get("properties", {})), "")


class RowForm(forms.Form):
    original = forms.CharField(widget=forms.HiddenInput, required=False, strip=False)
    name = TextField(label=_("Name"), required=False)
    type = SelectField(label=_("Type"), choices=list(TYPES.items()), initial="string", required=False)
    place = SelectField(label=_("Goes in"), required=False)
    sent_as = TextField(label=_("Name at the service"), required=False)
    description = LongTextField(label=_("Description"), required=False, rows=1)
    choices = LongTextField(label=_("Choices, one a line"), required=False, rows=1)
    value = LongTextField(label=_("Value for the test"), required=False, rows=1)
    required = forms.BooleanField(label=_("Required"), required=False)
    remove = forms.BooleanField(label=_("Remove"), required=False)

    def __init__(self, *args: Any, places: list[str], **options: Any) -> None:
        super().__init__(*args, **options)
        choices = [("", _("Automatic")), *((place, place.replace("_", " ")) for place in places)]
        self.fields["place"] = SelectField(label=_("Goes in"), required=False, choices=choices)
        self.fields["details"] = NestedField(DETAILS, label=_("Limits and fields"), required=False)
        if not places:
            del self.fields["place"], self.fields["sent_as"]

    def clean(self) -> dict[str, Any]:
        row = self.cleaned_data
        if not row.get("name") and not row.get("remove") and (row.get("original") or row.get("description")):
            self.add_error("name", _("Give it a name, or remove it."))
        if row.get("sent_as") and not row.get("place"):
            self.add_error("place", _("Say where it goes, since it has another name there."))
        if problems := _DETAILS_SCHEMA.problems(row.get("details") or {}):
            self.refuse(problems)
        return row

    def refuse(self, problems: Iterable[Problem]) -> None:
        show_problems(self, (each if each.field == "choices" else each.under("details") for each in problems))

    def cells(self) -> list[forms.BoundField]:
        return [field for field in self.visible_fields() if field.name != "details"]


class Parameters:
    def __init__(
        self, data: QueryDict | None, schema: Document, placed: Document, places: list[str], values: dict[str, str]
    ) -> None:
        self._schema, self._placed = schema, placed
        self._shown = {
            name: facts_of(name, rule, schema) for name, rule in list(schema.get("properties", {}).items())[:MAX_ROWS]
        }
        initial = [_row(facts, placed.get(name, {}), values.get(name, "")) for name, facts in self._shown.items()]
        factory = forms.formset_factory(RowForm, extra=int(not initial), max_num=MAX_ROWS + 10)
        # Bound rows are compared with what their `original` says, whatever their position.
        self.formset = factory(data, initial=None if data else initial, prefix="row", form_kwargs={"places": places})

    def rows(self) -> Iterator[RowForm]:
        for form in self.formset:
            if form.is_valid() and form.cleaned_data.get("name") and not form.cleaned_data["remove"]:
                yield form

    def definition(self) -> tuple[Document, Document]:
        """The input schema and the placements. A row that cannot be read gets an error."""
        stored = self._schema.get("properties", {})
        properties: Document = {}
        placed = {name: entry for name, entry in self._placed.items() if name not in self._shown}
        required = [name for name in self._schema.get("required", ()) if name not in self._shown]
        unshown = {name: rule for name, rule in stored.items() if name not in self._shown}
        for form in self.rows():
            row = form.cleaned_data
            before = self._shown.get(row["original"], {})
            name = row["original"] if row["name"] == row["original"].strip() else row["name"]
            if name in properties or name in unshown:
                form.add_error("name", _("Another parameter has this name."))
                continue
            try:
                properties[name] = edited_rule(
                    row | (row["details"] or {}), before, stored[row["original"]] if before else {}
                )
            except InvalidInput as error:
                form.refuse(error.problems)
            required += [name] if row["required"] else []
            if row.get("place"):
                kept = {key: part for key, part in self._placed.get(row["original"], {}).items() if key != "name"}
                placed[name] = kept | {"in": row["place"]} | ({"name": row["sent_as"]} if row["sent_as"] else {})
        return with_properties(self._schema, properties | unshown, required), placed

    def offer_values(self, schema: Document) -> None:
        """Tell the page's script which controls to draw for the test's values, given the schema as it is now."""
        for form in self.formset:
            rule, type_ = schema.get("properties", {}).get(form["name"].value()), form["type"].value()
            if rule is not None and type_ in _VALUE_RULES:
                form.fields["value"].widget.attrs |= {"data-type": type_, "data-own": str(Outline(rule, schema))}

    @staticmethod
    def outlines() -> str:
        """The same for a row that is new, or has been given another type."""
        return exact_json.dumps_text({type_: str(Outline(rule)) for type_, rule in _VALUE_RULES.items()})

    def test_values(self) -> Document:
        """A value that cannot be read gets an error."""
        values = {}
        for form in self.rows():
            row = form.cleaned_data
            try:
                if row["value"]:
                    values[row["name"]] = typed_value(row["value"], row["type"])
            except InvalidInput as error:
                # Only a repeated name has a field. Any other cause would speak of JSON.
                form.add_error(
                    "value", str(error) if error.problems[0].field else _("This is not of the parameter's type.")
                )
        return values

    def refuse_values(self, problems: Iterable[Problem]) -> list[Problem]:
        """Put each problem with the test's values beside its row. Returns those that have none."""
        rows, others = {form.cleaned_data["name"]: form for form in self.rows()}, []
        for problem in problems:
            fitting = (name for name in rows if re.match(rf"{re.escape(name)}($|[.\[])", problem.field))
            if name := max(fitting, key=len, default=""):
                place = place_in_words(problem.field.removeprefix(name), {})
                rows[name].add_error("value", sentence(place, in_form_words(problem.message, {})))
            else:
                others.append(problem)
        return others


def _row(facts: Document, placement: Document, value: str) -> Document:
    details = exact_json.dumps_text(details_of(facts)) if details_of(facts) else ""
    return facts | {
        "details": details,
        "place": placement.get("in", ""),
        "sent_as": placement.get("name", ""),
        "value": value,
    }
