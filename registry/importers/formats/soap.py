"""WSDL 1.1, from a file or from the service's `?wsdl`."""

import re
from typing import Any

from django.conf import settings

from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput, Problem, printable
from registry.adapters.base import Config, Login
from registry.importers.formats.base import Format
from registry.importers.operations import Description
from registry.importers.sources import Source

_WSDL = re.compile(rb"(?s)[\xef\xbb\xbf\xfe\xff\s]*<.*?(?<=<|:)(definitions|description)\s[^>]*/wsdl")


class SoapFormat(Format):
    adapter = "soap"
    files = "WSDL 1.1"
    asks = True
    identity_fields = ("operation", "port_type")

    def recognises(self, source: Source) -> bool:
        # Without its NULs, UTF-16 reads the same.
        return bool(_WSDL.match(source.data[:40_000].replace(b"\x00", b"")))

    def read(self, source: Source, config: Config) -> Description:
        from registry.adapters.soap.documents import gathered
        from registry.importers.wsdl.reader import read_wsdl

        return read_wsdl(
            gathered(source.data, source.part or _no_part, settings.REACH_MAX_FILE_BYTES), config, keep=True
        )

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        from registry.importers.wsdl.reader import read_wsdl

        return read_wsdl(adapter.discover(login, deadline), adapter.config, keep="wsdl" in adapter.config)


def _no_part(location: str) -> bytes:
    cause = "was not uploaded; give the WSDL's URL, upload one that stands alone, or use `reach import` in its folder"
    raise InvalidInput(Problem(printable(location, 200), cause))


FORMAT = SoapFormat()
