"""A tool's parameters as rows. A row changes only what it shows, so the rest of a schema survives."""

import re
from collections.abc import Iterator
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from audit.admin.forms import LongTextField, SelectField, TextField
from reach_base import exact_json
from reach_base.problems import InvalidInput
from reach_site.console.guided.value_fields import types_of
from registry.kinds.base import Document

# Django reads at most 1,000 fields of a request. Further parameters are kept as they are.
MAX_ROWS = 80
_TYPES = {
    "string": _("Text"),
    "number": _("Number"),
    "integer": _("Whole number"),
    "boolean": _("True or false"),
    "string[]": _("List of texts"),
    "number[]": _("List of numbers"),
    "array": _("List"),
    "object": _("Object"),
    "other": _("Any, or as defined"),
}
_FOR_ANY_TYPE = ("title", "description", "deprecated", "writeOnly")


def placements_field(endpoint_schema: Document) -> str:
    """The endpoint's table that says where each parameter goes, if it has one: its entries have an `in`."""
    rules = endpoint_schema.get("properties", {}).items()
    tables = ((name, rule.get("additionalProperties")) for name, rule in rules)
    return next((name for name, entry in tables if isinstance(entry, dict) and "in" in entry.get("properties", {})), "")


class RowForm(forms.Form):
    original = forms.CharField(widget=forms.HiddenInput, required=False, strip=False)
    name = TextField(label=_("Name"), required=False)
    type = SelectField(label=_("Type"), choices=list(_TYPES.items()), initial="string", required=False)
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
        if not places:
            del self.fields["place"], self.fields["sent_as"]

    def clean(self) -> dict[str, Any]:
        row = self.cleaned_data
        if not row.get("name") and not row.get("remove") and (row.get("original") or row.get("description")):
            self.add_error("name", _("Give it a name, or remove it."))
        if row.get("sent_as") and not row.get("place"):
            self.add_error("place", _("Say where it goes, since it has another name there."))
        return row


class Parameters:
    def __init__(
        self, data: QueryDict | None, schema: Document, placed: Document, places: list[str], values: dict[str, str]
    ) -> None:
        self._schema, self._placed = schema, placed
        self._shown = {
            name: _row(name, rule, schema, placed.get(name, {}))
            for name, rule in list(schema.get("properties", {}).items())[:MAX_ROWS]
        }
        initial = [row | {"value": values.get(name, "")} for name, row in self._shown.items()]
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
                properties[name] = _rule(row, before, stored[row["original"]] if before else {})
            except InvalidInput:
                form.add_error("choices", _("Each choice must be of the parameter's type."))
            required += [name] if row["required"] else []
            if row.get("place"):
                kept = {key: part for key, part in self._placed.get(row["original"], {}).items() if key != "name"}
                placed[name] = kept | {"in": row["place"]} | ({"name": row["sent_as"]} if row["sent_as"] else {})
        schema = self._schema | ({"properties": properties | unshown} if properties or stored else {})
        if set(required) != set(schema.get("required", ())):
            schema["required"] = required
        return schema, placed

    def test_values(self) -> Document:
        """A value that cannot be read gets an error."""
        values = {}
        for form in self.rows():
            row = form.cleaned_data
            try:
                if row["value"]:
                    values[row["name"]] = _value(row["value"], row["type"])
            except InvalidInput:
                form.add_error("value", _("This is not of the parameter's type. Write a list or an object as JSON."))
        return values


def _row(name: str, rule: Any, schema: Document, placement: Document) -> Document:
    rule = rule if isinstance(rule, dict) else {}
    type_ = _type_of(rule)
    choices = (rule["items"] if type_.endswith("[]") else rule).get("enum", ())
    return {
        "original": name,
        "name": name,
        "type": type_,
        "description": rule.get("description", ""),
        "required": name in schema.get("required", ()),
        "choices": "\n".join(map(exact_json.as_text, choices)),
        "place": placement.get("in", ""),
        "sent_as": placement.get("name", ""),
    }


def _type_of(rule: Document) -> str:
    if len(types := types_of(rule) - {"null"}) != 1:
        return "other"
    items = types_of(rule.get("items")) if types == {"array"} else set()
    return f"{items.pop()}[]" if items in ({"string"}, {"number"}) else types.pop()


def _rule(row: Document, before: Document, stored: Any) -> Any:
    changed = {name for name in ("type", "description", "choices") if row[name] != _as_posted(before.get(name))}
    if not changed:
        return stored
    rule, type_ = dict(stored) if isinstance(stored, dict) else {}, row["type"] or "string"
    if "type" in changed:
        rule = {name: part for name, part in rule.items() if name in _FOR_ANY_TYPE or name.startswith("x-")}
        rule |= {"format": "password"} if isinstance(stored, dict) and stored.get("format") == "password" else {}
        if type_ != "other":
            rule |= {"type": "array", "items": {"type": type_[:-2]}} if type_.endswith("[]") else {"type": type_}
    if "description" in changed:
        _set(rule, "description", row["description"].strip())
    if changed & {"type", "choices"}:
        holder = rule
        if type_.endswith("[]"):
            holder = rule["items"] = dict(rule["items"])
        known = {exact_json.as_text(choice): choice for choice in holder.get("enum", ())}
        lines = dict.fromkeys(filter(None, map(str.strip, row["choices"].split("\n"))))
        _set(holder, "enum", [known[line] if line in known else _value(line, type_.strip("[]")) for line in lines])
    return rule


def _as_posted(text: str | None) -> str | None:
    return text and re.sub(r"\r\n?", "\n", text)


def _set(rule: Document, keyword: str, value: Any) -> None:
    rule.pop(keyword, None)
    rule.update({keyword: value} if value else {})


def _value(text: str, type_: str) -> Any:
    """Raises `InvalidInput`."""
    if type_ == "string":
        return text
    if type_.endswith("[]") and not text.lstrip().startswith("["):
        return [_value(line.strip(), type_[:-2]) for line in text.split("\n") if line.strip()]
    try:
        return exact_json.loads_strict(text)
    except InvalidInput:
        if type_ == "other":
            return text
        raise
