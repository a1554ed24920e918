"""One parameter's schema as the facts that a form shows, and back. Whatever is not shown or not edited is kept."""

import re
from typing import Any

from django.utils.translation import gettext_lazy as _

from reach_base import exact_json
from reach_base.problems import InvalidInput, Problem
from reach_base.schemas import object_schema
from registry.admin.fields import types_of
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


def facts_of(name: str, rule: Any, holder: Document) -> Document:
    """`holder` is the schema that has the parameter among its properties."""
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
    """The stored rule, changed where the facts differ from those that were shown. Raises `InvalidInput`."""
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
        changed |= {
            "choices",
            *now.keys() & _LIMITS,
            *(now.keys() & {"fields"} if type_ in ("array", "object") else ()),
        }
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
    """Raises `InvalidInput`."""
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
    """Keywords that would say the same as before are left as they are."""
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
    """A browser sends every line break alike."""
    return re.sub(r"\r\n?", "\n", facts.get(name, ""))


def _set(rule: Document, keyword: str, value: Any) -> None:
    rule.pop(keyword, None)
    rule.update({keyword: value} if value else {})
