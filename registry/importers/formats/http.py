"""OpenAPI descriptions and Postman collections."""

import re

from reach_base.problems import InvalidInput, Problem, invalid, printable
from registry.adapters.base import Config
from registry.importers.formats.base import Format
from registry.importers.openapi.reader import read_openapi
from registry.importers.operations import Description, as_mapping, as_text
from registry.importers.postman.reader import read_postman
from registry.importers.sources import Source
from registry.manifests.kinds.base import Document


class HttpFormat(Format):
    adapter = "http"
    files = "OpenAPI 2.0, 3.0 and 3.1; Postman collections 2.0 and 2.1"
    has_paths = True
    identity_fields = ("method", "path")

    def recognises(self, source: Source) -> bool:
        return bool(_version(source.document) or _collection(source.document) or "paths" in source.document)

    def read(self, source: Source, config: Config) -> Description:
        if version := _version(source.document):
            if not re.match(r"(2|3)$|(2\.0|3\.[01])(\.|$)", version):
                raise invalid(f"is OpenAPI {printable(version, 20)}, and not 2.0, 3.0 or 3.1")
            return read_openapi(source.document, version)
        if collection := _collection(source.document):
            return read_postman(collection)
        raise InvalidInput(Problem("openapi", "is missing; it gives the version, such as 3.0.3"))


def _version(document: Document) -> str:
    return as_text(document.get("openapi") or document.get("swagger"))


def _collection(document: Document) -> Document | None:
    # Postman's own API wraps a collection once more.
    collection = as_mapping(document.get("collection")) or document
    return collection if "info" in collection and isinstance(collection.get("item"), list) else None


FORMAT = HttpFormat()
