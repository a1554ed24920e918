"""For protocols with named types: writes each type's JSON Schema once, and gives each operation those it uses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from urllib.parse import quote

from registry.importers.openapi.bundles import Bundler
from registry.importers.operations import Operation, Unusable
from registry.importers.prose import describe_field
from registry.manifests.kinds.base import Document

BASE64 = {"type": "string", "contentEncoding": "base64"}


class NamedSchemas:
    def __init__(self) -> None:
        self._writers: dict[str, Callable[[], Document]] = {}
        self.bundle = Bundler(cache(lambda reference: self._writers[reference]())).bundle

    def reference(self, name: str, write: Callable[[], Document], scope: str = "") -> Document:
        """`write` runs later, so a type may refer to itself. `scope` tells apart types of one name."""
        reference = f"#/{quote(scope, safe='')}/{quote(name, safe='')}"
        self._writers.setdefault(reference, write)
        return {"$ref": reference}


def record(properties: Document, required: list[str]) -> Document:
    needed = {"required": required} if required else {}
    return {"type": "object", **needed, "properties": properties, "additionalProperties": False}


def described(schema: Document, text: str | None) -> Document:
    both = " ".join(filter(None, (describe_field(text or ""), schema.get("description"))))
    return schema | {"description": both} if both else schema


def nullable(schema: Document) -> Document:
    if "$ref" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    if isinstance(kind := schema.get("type"), str):
        return schema | {"type": [kind, "null"]} | ({"enum": [*schema["enum"], None]} if "enum" in schema else {})
    return schema


@contextmanager
def skipped_if_unusable(operation: Operation) -> Iterator[None]:
    try:
        yield
    except Unusable as reason:
        operation.skipped = str(reason)
    except RecursionError:
        operation.skipped = "has schemas that are nested too deeply"
