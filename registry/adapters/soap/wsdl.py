"""Reads a service's operations from its WSDL with zeep, from documents that are already stored."""

import io
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from lxml import etree
from zeep import Settings
from zeep.wsdl import Document
from zeep.wsdl.bindings.soap import Soap12Binding, SoapBinding

from reach_base.problems import InvalidInput, invalid, printable, suggestion
from registry.adapters.base import Config
from registry.adapters.soap.documents import APACHE, APACHE_MAP, SCHEMAS, WSDL, XSD, parse
from registry.adapters.soap.types import Types

# zeep resolves relative locations against this. It is never contacted.
_BASE = "http://wsdl.invalid/"
_NAMES = {"w": WSDL, "s": XSD}


@dataclass(frozen=True)
class Port:
    binding: Any
    address: str

    @property
    def name(self) -> str:
        return self.binding.name.localname

    @property
    def interface(self) -> str:
        return self.binding.port_name.localname

    @property
    def version(self) -> str:
        return "1.2" if isinstance(self.binding, Soap12Binding) else "1.1"


@dataclass(frozen=True)
class Call:
    """One operation of one port."""

    port: Port
    operation: Any
    types: Types
    encoded: bool
    addressed: bool

    @property
    def headers(self) -> dict[str, Any]:
        """The elements that it declares for its request's header, by name."""
        return {element.name: element for _, element in self.operation.input.header.type.elements}

    @property
    def output(self) -> Any:
        return self.operation.output and self.operation.output.body

    @property
    def fault_names(self) -> set[str]:
        parts = (part for message in self.operation.abstract.fault_messages.values() for part in message.parts.items())
        return {part.element.name if part.element else name for name, part in parts}


class Wsdl:
    def __init__(self, text: str, parts: dict[str, str]) -> None:
        roots = {name: parse(part.encode(), "utf-8") for name, part in {"": text, **parts}.items()}
        if roots[""].tag != f"{{{WSDL}}}definitions":
            raise invalid("is not a WSDL 1.1 document")
        self._roots = list(roots.values())
        self.namespace = roots[""].get("targetNamespace", "")
        # zeep names a nameless type after its parent, so the items of all lists would share a name.
        for number, node in enumerate(self._found("//s:list[s:simpleType]")):
            node.set("name", f"ListItem.{number}")
        if APACHE in text and not self._found("//s:schema[@targetNamespace=$name]", name=APACHE):
            for section in roots[""].xpath("w:types", namespaces=_NAMES)[:1]:
                section.append(etree.fromstring(APACHE_MAP))
        main = io.BytesIO(etree.tostring(roots[""]))
        try:
            document: Any = Document(main, _StoredDocuments(roots), _BASE, Settings(force_https=False))  # type: ignore[arg-type]
            self.types = Types(document.types, self._roots)
        except InvalidInput:
            raise
        except Exception as error:  # zeep reports a flawed document with errors of any class.
            raise invalid(f"cannot be read as a WSDL: {printable(str(error) or type(error).__name__, 300)}") from None
        served = [port for service in document.services.values() for port in service.ports.values()]
        ports = [Port(port.binding, (port.binding_options or {}).get("address") or "") for port in served]
        ports = ports or [Port(binding, "") for binding in document.bindings.values()]
        self._ports = [port for port in ports if isinstance(port.binding, SoapBinding)]
        self._addressed = bool(self._found("//*[local-name()='UsingAddressing' or local-name()='Addressing']"))
        self._calls: dict[tuple[str, str], Call] = {}

    def ports(self, config: Config) -> list[Port]:
        """List the usable ports: first the one at the service's address, then the more common SOAP 1.1."""
        fitting = [port for port in self._ports if config.get("version", port.version) == port.version]
        return sorted(fitting, key=lambda port: (port.address != config.get("base_url"), port.version))

    def operation_names(self, port: Port) -> list[str]:
        return list(dict.fromkeys(map(str, self._found("w:binding[@name=$name]/w:operation/@name", name=port.name))))

    def documentation(self, port: Port, name: str) -> str:
        path = "w:portType[@name=$interface]/w:operation[@name=$name]/w:documentation//text()"
        return "".join(self._found(path, interface=port.interface, name=name))

    def find(self, config: Config, endpoint: Config) -> Call:
        """Find an endpoint's operation. Raises `InvalidInput`."""
        name = endpoint["operation"]
        ports = [port for port in self.ports(config) if endpoint.get("port_type", port.interface) == port.interface]
        if not (offering := [port for port in ports if name in port.binding.all()]):
            known = [each for port in ports for each in port.binding.all()]
            version = f" for SOAP {config['version']}" if "version" in config else ""
            raise invalid(f"has no usable operation {printable(name)}{version}{suggestion(name, known)}")
        if len({port.interface for port in offering}) > 1:
            raise invalid(f"has {printable(name)} in several port types, so the endpoint must name its port_type")
        return self.call(offering[0], name)

    def call(self, port: Port, name: str) -> Call:
        if (port.name, name) not in self._calls:
            operation = port.binding.get(name)
            if operation.input is None:
                raise invalid(f"has no request for {printable(name)}")
            path = "w:binding[@name=$binding]/w:operation[@name=$name]/w:input/*[@use='encoded']"
            encoded = bool(self._found(path, binding=port.name, name=name))
            self._calls[port.name, name] = Call(port, operation, self.types, encoded, self._addressed)
        return self._calls[port.name, name]

    def _found(self, path: str, **values: str) -> list[Any]:
        return [found for root in self._roots for found in root.xpath(path, namespaces=_NAMES, **values)]


def wsdl_of(config: Config) -> Wsdl:
    """Parse a service's stored WSDL. Raises `InvalidInput`."""
    return _read(config["wsdl"], tuple(config.get("wsdl_parts", {}).items()))


# An import previews, checks and saves the same text.
@lru_cache(maxsize=4)
def _read(text: str, parts: tuple[tuple[str, str], ...]) -> Wsdl:
    return Wsdl(text, dict(parts))


class _StoredDocuments:
    """Stands in for zeep's transport, so that reading a WSDL opens no connection and no file."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self._roots = roots

    def load(self, url: str) -> bytes:
        if (name := re.sub(f"^{_BASE}", "", url)) in self._roots:
            return etree.tostring(self._roots[name])
        if url not in SCHEMAS:
            raise invalid(f"imports {printable(name, 200)}, which is not in wsdl_parts")
        return SCHEMAS[url].encode()
