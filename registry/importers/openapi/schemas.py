"""Converts a description's schemas to JSON Schema 2020-12 for requests. References stay as they are."""

from typing import Any

from registry.importers.openapi.keywords import plain_keywords, types_of
from registry.importers.openapi.references import References, is_reference, once, without
from registry.importers.operations import as_flag, as_list, as_mapping, as_text
from registry.manifests.kinds.base import Document

ONE_SCHEMA = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
ANNOTATIONS = ("description", "default", "deprecated")
_NULL = {"type": "null"}


class Converter:
    def __init__(self, references: References) -> None:
        self._references = references
        self._definitions: dict[str, Document] = {}
        self._read_only: dict[str, set[str]] = {}

    def definition(self, reference: str) -> Document:
        if reference not in self._definitions:
            self._definitions[reference] = self.convert(self._references.target(reference))
        return self._definitions[reference]

    def convert(self, raw: Any, read_only: frozenset[str] = frozenset()) -> Document:
        """`read_only` names the properties that another part of the same `allOf` marks so."""
        if not isinstance(raw, dict):
            return {"not": {}} if raw is False else {}
        read_only |= self._read_only_names(raw)
        schema = plain_keywords(raw) | self._object_keywords(raw, read_only) | self._applicators(raw, read_only)
        if "enum" in schema and schema.get("type") == "array" and not isinstance(schema["enum"][0], list):
            # Swagger generators put the choices on the list, and mean its items.
            schema["items"] = {"enum": schema.pop("enum")} | as_mapping(schema.get("items"))
        if is_reference(raw):
            reference = {"$ref": raw["$ref"]}
            constrained = without(schema, *ANNOTATIONS)
            schema |= {"allOf": [reference, *schema.get("allOf", ())]} if constrained else reference
        return _nullable(schema) if as_flag(raw.get("nullable")) or as_flag(raw.get("x-nullable")) else schema

    def _object_keywords(self, raw: Document, read_only: frozenset[str]) -> Document:
        properties = without(as_mapping(raw.get("properties")), *read_only)
        # Draft 3 marked the property itself.
        marked = [name for name, part in properties.items() if as_flag(as_mapping(part).get("required"))]
        required = [name for name in [*map(as_text, as_list(raw.get("required"))), *marked] if name not in read_only]
        dependent = as_mapping(raw.get("dependentRequired"))
        keywords = {
            "required": list(dict.fromkeys(required)),
            "properties": {name: self.convert(part) for name, part in properties.items()},
            "dependentRequired": {name: list(map(as_text, as_list(others))) for name, others in dependent.items()},
        }
        return {name: value for name, value in keywords.items() if value}

    def _applicators(self, raw: Document, read_only: frozenset[str]) -> Document:
        schema: Document = {
            name: raw[name] if isinstance(raw[name], bool) else self.convert(raw[name])
            for name in ONE_SCHEMA
            if name in raw
        }
        for name in SCHEMA_LISTS:
            if parts := as_list(raw.get(name)):
                inherited = read_only if name == "allOf" else frozenset()
                schema[name] = [self.convert(self._branch(name, part, raw), inherited) for part in parts]
        if "discriminator" in raw and "oneOf" in schema and "anyOf" not in schema:
            # The branches may overlap, since the service tells them apart by a field's value.
            schema["anyOf"] = schema.pop("oneOf")
        patterned = [self.convert(part) for part in as_mapping(raw.get("patternProperties")).values()]
        if patterned and (others := schema.get("additionalProperties", True)) is not True:
            choices = [*patterned, *([] if others is False else [others])]
            schema["additionalProperties"] = {"anyOf": choices} if len(choices) > 1 else choices[0]
        return schema

    def _branch(self, keyword: str, part: Any, owner: Document) -> Any:
        if keyword != "allOf":
            return _NULL if part == {"nullable": True} else part
        parent = as_mapping(self._references.follow(part))
        children = as_list(parent.get("oneOf") or parent.get("anyOf"))
        # A child extends the parent that lists it. It inherits the fields, and not the choice of a child.
        if any(self._references.follow(child) is owner for child in children):
            return without(parent, "oneOf", "anyOf")
        return part

    def _read_only_names(self, raw: Any) -> set[str]:
        node = as_mapping(raw)
        names = {name for name, part in as_mapping(node.get("properties")).items() if self._is_read_only(part)}
        if is_reference(node):
            target = self._references.target(node["$ref"])
            names |= once(self._read_only, node["$ref"], lambda: self._read_only_names(target), set())
        return names.union(*map(self._read_only_names, as_list(node.get("allOf"))))

    def _is_read_only(self, raw: Any) -> bool:
        parts = [raw, *as_list(as_mapping(raw).get("allOf"))]
        return any(
            as_flag(as_mapping(part).get("readOnly"))
            or as_flag(as_mapping(self._references.follow(part)).get("readOnly"))
            for part in parts
        )


def _nullable(schema: Document) -> Document:
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const", "not"}:
        notes = {name: schema[name] for name in ANNOTATIONS if name in schema}
        return notes | {"anyOf": [without(schema, *ANNOTATIONS), _NULL]}
    if "type" in schema and "null" not in types_of(schema):
        schema["type"] = [*types_of(schema), "null"]
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"].append(None)
    return schema
