"""Each operation of a WSDL becomes one, whose parameters are the children of its request and its headers."""

from collections import Counter
from typing import Any

from reach_base.problems import InvalidInput, invalid, printable
from reach_base.redaction.secrets import in_words, looks_secret
from registry.adapters.base import Config
from registry.adapters.soap.requests import is_unwrapped
from registry.adapters.soap.types import Form
from registry.adapters.soap.wsdl import Call, Port, Wsdl, wsdl_of
from registry.importers.operations import Description, Operation, Unusable
from registry.importers.prose import describe_operation
from registry.importers.typed_schemas import record, skipped_if_unusable
from registry.importers.wsdl.schemas import Schemas, take_unchecked
from registry.manifests.kinds.base import Document

_WHO_IS_ASKING = ("user_name", "username", "login", "security")


def read_wsdl(documents: Document, config: Config, *, keep: bool) -> Description:
    """`keep` stores the documents in the service."""
    wsdl = wsdl_of(documents)
    # The best port of each port type.
    ports = list({port.interface: port for port in reversed(wsdl.ports(config))}.values())
    ports.sort(key=wsdl.ports(config).index)
    if not ports:
        raise invalid(f"has no binding for SOAP {config.get('version', '1.1 or 1.2')} over HTTP")
    if "wsdl" in config and not {port.interface for port in ports} & {
        port.interface for port in wsdl_of(config).ports({})
    }:
        raise invalid("would replace the service's WSDL with an unrelated one; use a new service")
    schemas, named = Schemas(wsdl.types), [(port, name) for port in ports for name in wsdl.operation_names(port)]
    uses = Counter(name for _, name in named)
    secrets: dict[str, None] = {}
    operations = [_operation(wsdl, schemas, port, name, uses[name] > 1, secrets) for port, name in named]
    login = {"type": "soap_header", "config": {"fields": list(secrets)}} if secrets else None
    stored = {name: part for name, part in documents.items() if keep and (part or name in config)}
    title = printable(", ".join(sorted(port.interface for port in ports)), 300)
    return Description(f"WSDL, SOAP {ports[0].version}", title, ports[0].address, login, operations, stored)


def _operation(
    wsdl: Wsdl, schemas: Schemas, port: Port, name: str, shared: bool, secrets: dict[str, None]
) -> Operation:
    operation = Operation(
        port.interface,
        name,
        identifier=f"{port.interface}_{name}" if shared else name,
        description=describe_operation("", wsdl.documentation(port, name)),
        tags=[port.interface],
        server=port.address.rstrip("/"),
        endpoint={"operation": name} | ({"port_type": port.interface} if shared else {}),
    )
    with skipped_if_unusable(operation):
        try:
            call = wsdl.call(port, name)
        except (ValueError, InvalidInput):
            raise Unusable("has a message that the WSDL does not define, or no request") from None
        root, left_out = _body(call, schemas), []
        for header, element in call.headers.items():
            paths = _secret_paths(call, header, element)
            secrets |= dict.fromkeys(paths)
            if paths or in_words(header) in _WHO_IS_ASKING:
                left_out.append(printable(header))
                continue
            param = f"header_{header}" if header in root["properties"] else header
            root["properties"][param] = schemas.value(element.type)
            operation.endpoint.setdefault("headers", {})[header] = f"{{{param}}}"
        if left_out:
            operation.notes.append(f"these headers are left to the credential: {', '.join(left_out)}")
        operation.input_schema = schemas.bundle(root)
        if unchecked := take_unchecked(operation.input_schema):
            operation.notes.append(f"these limits are not checked: {printable(', '.join(unchecked), 1000)}")
    return operation


def _body(call: Call, schemas: Schemas) -> Document:
    if (element := call.operation.input.body) is None:
        return record({}, [])
    if is_unwrapped(call):
        return schemas.fields(element.type)
    return record({element.name: schemas.value(element.type)}, [element.name])


def _secret_paths(call: Call, header: str, element: Any) -> list[str]:
    members = call.types.record(element.type).members if call.types.form(element.type) is Form.RECORD else {}
    inner = [f"{header}.{name}" for name in members if looks_secret(name) or "session" in name.lower()]
    return inner or ([header] if looks_secret(header) or "session" in header.lower() else [])
