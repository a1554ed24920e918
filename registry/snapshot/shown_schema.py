"""The schema that a result fits after masking and `summary_fields`.

It is built from the keywords known to hold afterwards. Leaving a keyword out only ever admits more.
"""

import re
from typing import Any

from reach_base.long_text import folded
from reach_base.schemas.parts import declared_types, referred
from reach_base.text.field_paths import Tree
from registry.snapshot.shaping import Masks, Shaping

_ALWAYS_TRUE = {
    *("type", "title", "description", "deprecated", "minItems", "maxItems", "maxProperties"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_TRUE_IF_UNCHANGED = {
    *("enum", "const", "pattern", "format", "minLength", "maxLength", "uniqueItems", "minProperties"),
    *("contentEncoding", "contentMediaType"),
}
# Whatever a preset finds has a digit or an @, and text that spells out a field has one of the other signs.
_PLAIN_WORDS = re.compile(r"[^\d@:=<>,;|\t\r\n]*")


def shown_schema(shaping: Shaping) -> dict[str, Any] | None:
    if shaping.output_schema is None or not (shaping.masks or shaping.kept):
        return shaping.output_schema
    rewriter = _Rewriter(shaping.output_schema, shaping)
    schema = rewriter.rewrite(shaping.output_schema, shaping.masks_at_top, shaping.kept)
    return schema | ({"$defs": rewriter.definitions} if rewriter.definitions else {})


class _Rewriter:
    def __init__(self, root: dict[str, Any], shaping: Shaping) -> None:
        self._root = root
        self._masks_below = shaping.masks_below
        self._names: dict[tuple[str, Masks, str], str] = {}
        self.definitions: dict[str, Any] = {}

    def rewrite(self, schema: Any, masks: Masks, kept: Tree) -> Any:
        if not isinstance(schema, dict):
            return schema
        shown = _about_the_value(schema, masks, kept) | self._about_fields(schema, masks, kept)
        if "items" in schema:
            shown["items"] = self.rewrite(schema["items"], masks, kept)
        for keyword in ("prefixItems", "allOf", "anyOf", "oneOf"):
            if keyword in schema:
                shown[keyword] = [self.rewrite(part, masks, kept) for part in schema[keyword]]
        # What told the alternatives apart may be gone.
        if alternatives := shown.pop("oneOf", None):
            shown.setdefault("anyOf", alternatives)
        if "$ref" in schema:
            shown["$ref"] = f"#/$defs/{self._definition(schema['$ref'], masks, kept)}"
        return shown

    def _about_fields(self, schema: dict[str, Any], masks: Masks, kept: Tree) -> dict[str, Any]:
        shown: dict[str, Any] = {}
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        if isinstance(others, dict):
            fields = dict.fromkeys(kept, others) | fields
        if fields:
            shown["properties"] = {
                name: self.rewrite(part, self._masks_below(masks, name), kept.get(name, {}))
                for name, part in fields.items()
                if not kept or name in kept
            }
        if required := [name for name in schema.get("required", ()) if not kept or name in kept]:
            shown["required"] = required
        if others is not None:
            shown["additionalProperties"] = self.rewrite(others, self._masks_below(masks, None), {})
        return shown

    def _definition(self, reference: str, masks: Masks, kept: Tree) -> str:
        """Return the name in `$defs` for this use of a reference. Each use gets its own, as masks differ by place."""
        use = (reference, masks, repr(kept))
        if use not in self._names:
            name = re.sub(r"\W", "_", reference.rpartition("/")[2].replace("#", "Result"), flags=re.ASCII)
            while name in self._names.values():
                name += "_"
            self._names[use] = name
            self.definitions[name] = self.rewrite(referred(self._root, reference), masks, kept)
        return self._names[use]


def _about_the_value(schema: dict[str, Any], masks: Masks, kept: Tree) -> dict[str, Any]:
    """Keep the keywords about the value itself that still hold after masking."""
    keywords = _ALWAYS_TRUE if masks or kept else _ALWAYS_TRUE | _TRUE_IF_UNCHANGED
    shown = {keyword: rule for keyword, rule in schema.items() if keyword in keywords}
    spares_words = all(mask.preset or mask.path for mask in masks)
    if "enum" in schema and spares_words and all(map(_is_plain_words, schema["enum"])):
        shown["enum"] = schema["enum"]
    types = declared_types(schema)
    maskable = {"integer", "number", "boolean"} if any(mask.hides_all for mask in masks) else {"integer", "number"}
    if any(not mask.path for mask in masks) and "string" not in types and maskable.intersection(types):
        shown["type"] = [*types, "string"]
    return shown


def _is_plain_words(value: Any) -> bool:
    return isinstance(value, str) and bool(_PLAIN_WORDS.fullmatch(folded(value)))
