"""A tool's parameters as the rows of a form. A row changes only what it shows, so the rest of a schema is kept."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from reach_base import exact_json
from reach_base.pages.forms import LongTextField, SelectField, TextField
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import Schema, object_schema
from reach_site.console.guided.problems import in_form_words, place_in_words, sentence, show_problems
from registry.admin.fields import types_of
from registry.admin.nested import NestedField, Outline
from registry.manifests import labels
from registry.manifests.kinds.base import Document

TYPES = {
    **{name: labels.TYPES[name] for name in ("string", "number", "integer", "boolean")},
    "string[]": _("List of texts"),
    "number[]": _("List of numbers"),
    **{name: labels.TYPES[name] for name in ("array", "object")},
    "other": _("Any, or as defined"),
}
_FOR_ANY_TYPE = ("title", "description", "deprecated", "writeOnly")
_LIMITS = {
    "default": {"title": _("Default")},
    "format": {"title": _("Format"), "type": "string", "description": _("Such as date, email or password.")},
    "pattern": {"title": _("Pattern"), "type": "string", "description": _("A regular expression.")},
    **{name: {"title": labels.KEYWORDS[name], "type": "number"} for name in ("minimum", "maximum")},
    **{
        name: {"title": labels.KEYWORDS[name], "type": "integer", "minimum": 0}
        for name in ("minLength", "maxLength", "minItems", "maxItems")
    },
}
_DETAILS = {"fields": {"title": _("Fields"), "type": "array", "items": {"$ref": "#/$defs/field"}}, **_LIMITS}
_FIELD = {
    "original": {"type": "string", "x-hidden": True},
    "name": {"title": _("Name"), "type": "string"},
    "type": {"title": _("Type"), "enum": list(TYPES), "x-labels": TYPES},
    "description": {"title": _("Description"), "type": "string"},
    "required": {"title": _("Required"), "type": "boolean"},
    "choices": {"title": _("Choices, one a line"), "type": "string", "maxLength": 10**7},
}
# What a row folds away: its limits, and the fields of a group or of a list's items, which are described like rows.
DETAILS = object_schema(_DETAILS) | {
    "x-always-set": True,
    "$defs": {"field": object_schema(_FIELD | _DETAILS, "name", "type")},
}
# Django reads at most 1,000 fields of a request. Further parameters are kept as they are.
MAX_ROWS = 80
# The types whose test value is not simply typed in, each with the rule for a parameter that is not yet saved.
_VALUE_RULES: dict[str, Document] = {
    **{name: {"type": name} for name in ("boolean", "array", "object")},
    **{f"{name}[]": {"type": "array", "items": {"type": name}} for name in ("string", "number")},
    "other": {},
}
_DETAILS_SCHEMA = Schema(DETAILS)


def facts_of(name: str, rule: Any, holder: Document) -> Document:
    """Return what a row shows of one parameter. `holder` is the schema that has it among its properties."""
    rule = rule if isinstance(rule, dict) else {}
    type_ = _type_of(rule)
    group = rule.get("items") if type_ == "array" else rule if type_ == "object" else None
    inner = group.get("properties", {}) if isinstance(group, dict) else {}
    choices = (rule["items"] if type_.endswith("[]") else rule).get("enum", ())
    texts = {"description": rule.get("description", ""), "choices": "\n".join(map(exact_json.as_text, choices))}
    return (
        {"original": name, "name": name, "type": type_, "required": name in holder.get("required", ())}
        | {fact: text for fact, text in texts.items() if text}
        | {keyword: rule[keyword] for keyword in _LIMITS if keyword in rule}
        | ({"fields": [facts_of(key, each, group or {}) for key, each in inner.items()]} if inner else {})
    )


def details_of(facts: Document) -> Document:
    return {name: facts[name] for name in _DETAILS if name in facts}


def edited_rule(facts: Document, before: Document, stored: Any) -> Any:
    """Return the stored schema, changed only where `facts` differ from `before`. Raises `InvalidInput`."""
    changed = {name for name in ("type", "description", "choices") if _posted(facts, name) != _posted(before, name)}
    now, was = details_of(facts), details_of(before)
    changed |= {
        name for name in now | was if (name in now) != (name in was) or not exact_json.same(now[name], was[name])
    }
    if not changed:
        return stored
    rule, type_ = dict(stored) if isinstance(stored, dict) else {}, facts["type"] or "string"
    if "type" in changed:
        rule = _retyped(rule, before.get("type"), type_)
        changed |= {"choices", *now.keys() & _LIMITS}
        changed |= now.keys() & {"fields"} if type_ in ("array", "object") else set()
    if "description" in changed:
        _set(rule, "description", facts.get("description", "").strip())
    for keyword in (name for name in _LIMITS if name in changed):
        rule.pop(keyword, None)
        rule |= {keyword: facts[keyword]} if keyword in facts else {}
    if "choices" in changed:
        _set_choices(rule, type_, facts.get("choices", ""))
    if "fields" in changed:
        _set_fields(rule, type_, facts.get("fields", []), before.get("fields", []), stored)
    return rule


def typed_value(text: str, type_: str) -> Any:
    """Parse typed text as a value of the row's type. Raises `InvalidInput`."""
    if type_ == "string":
        return text
    if type_.endswith("[]") and not text.lstrip().startswith("["):
        return [typed_value(line.strip(), type_[:-2]) for line in text.split("\n") if line.strip()]
    try:
        return exact_json.loads_strict(text)
    except InvalidInput:
        if type_ == "other" and not text.startswith(("{", "[")):
            return text
        raise


def with_properties(schema: Document, properties: Document, required: list[str]) -> Document:
    """Return the schema with these properties and required names, leaving unchanged keywords as they are."""
    result = schema | ({"properties": properties} if properties or schema.get("properties") else {})
    return result | ({"required": required} if set(required) != set(schema.get("required", ())) else {})


def _type_of(rule: Document) -> str:
    if len(types := types_of(rule) - {"null"}) != 1:
        return "other"
    items = types_of(rule.get("items")) if types == {"array"} else set()
    return f"{items.pop()}[]" if items in ({"string"}, {"number"}) else types.pop()


def _retyped(rule: Document, old: str | None, new: str) -> Document:
    if {old, new} == {"number", "integer"}:
        return rule | {"type": [new, "null"] if "null" in types_of(rule) else new}
    kept = {name: part for name, part in rule.items() if name in _FOR_ANY_TYPE or name.startswith("x-")}
    if new == "other":
        return kept
    return kept | ({"type": "array", "items": {"type": new[:-2]}} if new.endswith("[]") else {"type": new})


def _set_choices(rule: Document, type_: str, text: str) -> None:
    holder = rule
    if type_.endswith("[]"):
        holder = rule["items"] = dict(rule["items"])
    known = {exact_json.as_text(choice): choice for choice in holder.get("enum", ())}
    lines = dict.fromkeys(filter(None, map(str.strip, text.split("\n"))))
    try:
        _set(holder, "enum", [known[each] if each in known else typed_value(each, type_.strip("[]")) for each in lines])
    except InvalidInput:
        raise InvalidInput(Problem("choices", str(_("Each choice must be of the parameter's type.")))) from None


def _set_fields(rule: Document, type_: str, fields: list[Document], before: list[Document], stored: Any) -> None:
    group = rule.get("items") if type_ == "array" else rule
    group = group if isinstance(group, dict) and group else {"type": "object"}
    if type_ not in ("array", "object") or "object" not in (types_of(group) or {"object"}):
        if fields:
            raise InvalidInput(Problem("fields", str(_("only a group, or a list of groups, has fields"))))
        return
    shown = {each["original"]: each for each in before}
    # The fields may come from a group that has just become a list of groups, or the other way round.
    source = (stored["items"] if _type_of(stored) == "array" else stored)["properties"] if shown else {}
    properties: Document = {}
    for at, facts in enumerate(fields):
        original = facts.get("original", "")
        name = original if facts["name"] == original else facts["name"].strip()
        try:
            if name in properties:
                raise InvalidInput(Problem("name", str(_("another field has this name"))))
            properties[name] = edited_rule(facts, shown.get(original, {}), source.get(original, {}))
        except InvalidInput as error:
            raise InvalidInput(*(problem.under(f"fields[{at}]") for problem in error.problems)) from None
    required = [name for name in group.get("required", ()) if name not in shown]
    required += [name for name, facts in zip(properties, fields, strict=True) if facts.get("required")]
    group = with_properties(group, properties, list(dict.fromkeys(required)))
    rule.update({"items": group} if type_ == "array" else group)


def _posted(facts: Document, name: str) -> str:
    """Return a text with its line breaks normalised, since a browser changes them."""
    return re.sub(r"\r\n?", "\n", facts.get(name, ""))


def _set(rule: Document, keyword: str, value: Any) -> None:
    rule.pop(keyword, None)
    rule.update({keyword: value} if value else {})


def placements_field(endpoint_schema: Document) -> str:
    """Return the name of the endpoint's setting that says where each parameter goes, if it has one."""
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
    """The formset of a tool's parameters, and their conversion back to a schema."""

    def __init__(
        self, data: QueryDict | None, schema: Document, placed: Document, places: list[str], values: dict[str, str]
    ) -> None:
        self._schema, self._placed = schema, placed
        listed = list(schema.get("properties", {}).items())[:MAX_ROWS]
        self._shown = {name: facts_of(name, rule, schema) for name, rule in listed}
        initial = [_row(facts, placed.get(name, {}), values.get(name, "")) for name, facts in self._shown.items()]
        factory = forms.formset_factory(RowForm, extra=int(not initial), max_num=MAX_ROWS + 10)
        # Bound rows are compared with what their `original` says, whatever their position.
        self.formset = factory(data, initial=None if data else initial, prefix="row", form_kwargs={"places": places})

    def rows(self) -> Iterator[RowForm]:
        for form in self.formset:
            if form.is_valid() and form.cleaned_data.get("name") and not form.cleaned_data["remove"]:
                yield form

    def definition(self) -> tuple[Document, Document]:
        """Return the input schema and the placements. A row that cannot be read gets an error."""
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
            facts = row | (row["details"] or {})
            try:
                properties[name] = edited_rule(facts, before, stored[row["original"]] if before else {})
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
        """Return the controls for the test value of a row that is new, or has been given another type."""
        return exact_json.dumps_text({type_: str(Outline(rule)) for type_, rule in _VALUE_RULES.items()})

    def test_values(self) -> Document:
        """Return the values typed for the test. One that cannot be read gets an error."""
        values = {}
        for form in self.rows():
            row = form.cleaned_data
            try:
                if row["value"]:
                    values[row["name"]] = typed_value(row["value"], row["type"])
            except InvalidInput as error:
                # Only a repeated name has a field. Any other cause would speak of JSON.
                text = str(error) if error.problems[0].field else _("This is not of the parameter's type.")
                form.add_error("value", text)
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
    sent = {"place": placement.get("in", ""), "sent_as": placement.get("name", "")}
    return facts | sent | {"details": details, "value": value}
