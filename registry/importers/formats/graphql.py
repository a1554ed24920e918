"""GraphQL schemas: by introspection, from its saved result, or in the schema language."""

import codecs
import re
from typing import Any

from reach_base.deadline import Deadline
from registry.adapters.base import Config, Login
from registry.importers.formats.base import Format
from registry.importers.operations import Description, as_mapping
from registry.importers.sources import Source

_SCHEMA_LANGUAGE = re.compile(rb"(?m)^[ \t]*(schema|type[ \t]+(Query|Mutation))\s*[{@]")


class GraphqlFormat(Format):
    adapter = "graphql"
    files = "GraphQL schemas"
    asks = True
    identity_fields = ("query",)

    def recognises(self, source: Source) -> bool:
        named = source.name.lower().endswith((".graphql", ".graphqls", ".gql")) and not source.fetched
        # Another kind of description may quote a schema in its prose.
        written = _SCHEMA_LANGUAGE.search(source.data.removeprefix(codecs.BOM_UTF8)) and "info" not in source.document
        return bool(_introspection(source) or named or written)

    def read(self, source: Source, config: Config) -> Description:
        from registry.importers.graphql.reader import read_schema

        return read_schema(_introspection(source) or source.data)

    def discover(self, adapter: Any, login: Login | None, deadline: Deadline) -> Description:
        from registry.importers.graphql.reader import read_schema

        return read_schema(adapter.discover(login, deadline))


def _introspection(source: Source) -> Any:
    result = as_mapping(source.document.get("data")) or source.document
    return result if "__schema" in result else None


FORMAT = GraphqlFormat()
