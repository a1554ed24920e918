"""Small API descriptions, and the two steps of importing them."""

import os
from pathlib import Path

import pytest

from reach_base import exact_json
from registry.importers import Source, import_operations, preview
from tests.support.cast import HOST

NOWHERE = "http://127.0.0.1:9"
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}


def published_description(name):
    """Other people's files are kept outside the project."""
    folder = os.environ.get("REACH_TEST_DATA")
    if not folder or not (path := Path(folder, "specs", name)).exists():
        pytest.skip(f"REACH_TEST_DATA does not name a folder that holds specs/{name}")
    return path


def openapi(paths, schemas=None, **fields):
    components = {"schemas": schemas or {}} | fields.pop("components", {})
    return {"openapi": "3.0.3", "info": {"title": "Depot"}, "paths": paths, "components": components} | fields


def swagger(paths, **fields):
    return {"swagger": "2.0", "info": {"title": "Depot"}, "paths": paths} | fields


def operation(name, *parameters, body=None, media="application/json", **fields):
    content = {"requestBody": {"required": True, "content": {media: {"schema": body}}}} if body is not None else {}
    return {"operationId": name, "parameters": list(parameters)} | content | fields


def parameter(name, place="query", schema=TEXT, **fields):
    return {"name": name, "in": place, "schema": schema} | fields


def record(*required, **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def previewed(description, service="depot", base_url=NOWHERE, author=HOST, name="api.json"):
    data = description if isinstance(description, bytes) else exact_json.dumps(description)
    return preview(author, Source(data, name), service, base_url=base_url)


def imported(description, *, activate=False, author=HOST, **options):
    found = previewed(description, author=author, **options)
    import_operations(author, found, [candidate.key for candidate in found.importable], activate=activate)
    return found


def only(description, **options):
    (candidate,) = previewed(description, **options).candidates
    return candidate
