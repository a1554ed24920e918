"""Restates the parts of Swagger 2.0 that OpenAPI 3 spells differently."""

from registry.importers.openapi.references import without
from registry.importers.operations import as_flag, as_list, as_mapping, as_text, bare_type
from registry.manifests.kinds.base import Document

_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def server_url(document: Document, operation: Document) -> str:
    host, path = as_text(document.get("host")), as_text(document.get("basePath")).strip("/")
    schemes = as_list(operation.get("schemes") or document.get("schemes"))
    # Without a scheme, it is that of the URL that the description came from.
    scheme = "" if not schemes or "://" in host else "https:" if "https" in schemes else "http:"
    origin = host if "://" in host or not host else f"{scheme}//{host}"
    return f"{origin.rstrip('/')}/{path}"


def upgraded(document: Document, operation: Document, parameters: list[Document]) -> tuple[Document, list[Document]]:
    """The operation with a `requestBody` and typed responses, and the parameters that are not in its body."""
    consumes, produces = (
        [as_text(name) for name in as_list(operation.get(field) or document.get(field))]
        for field in ("consumes", "produces")
    )
    result: Document = operation | {"responses": {"200": {"content": {name: {} for name in produces}}}}
    if fields := [_parameter(parameter) for parameter in parameters if parameter.get("in") == "formData"]:
        result["requestBody"] = _form(fields, consumes)
    for body in (parameter for parameter in parameters if parameter.get("in") == "body"):
        types = [name for name in consumes if bare_type(name) not in (_FORM, _MULTIPART)] or consumes
        result["requestBody"] = body | {"content": dict.fromkeys(types or ["application/json"], body)}
    return result, [_parameter(one) for one in parameters if one.get("in") not in ("body", "formData")]


def _parameter(parameter: Document) -> Document:
    schema = as_mapping(parameter.get("schema")) or without(parameter, "required")
    if schema.get("type") != "array":
        return parameter | {"schema": schema}
    joining = as_text(parameter.get("collectionFormat"))
    style = {"style": _STYLES[joining]} if joining in _STYLES else {}
    return parameter | {"schema": schema, "explode": joining == "multi", **style}


def _form(fields: list[Document], consumes: list[str]) -> Document:
    by_name = {as_text(field.get("name")): field for field in fields}
    schemas = [field["schema"] for field in fields]
    has_file = any("file" in (schema.get("type"), as_mapping(schema.get("items")).get("type")) for schema in schemas)
    types = set(map(bare_type, consumes))
    schema = {
        "type": "object",
        "required": [name for name, field in by_name.items() if as_flag(field.get("required"))],
        "properties": {name: field["schema"] for name, field in by_name.items()},
    }
    multipart = has_file or (_MULTIPART in types and _FORM not in types)
    return {"content": {_MULTIPART if multipart else _FORM: {"schema": schema, "encoding": by_name}}}
