"""Makes a database's two operations, describe and query, for the tables and columns that a person chose."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from reach_base.problems import InvalidInput, Problem, invalid, printable, raise_if_any, suggestion
from registry.adapters import adapter_class
from registry.importers.operations import Description, Operation
from registry.manifests.kinds.base import Document

EVERY = "*"
# For each table: its columns, `EVERY` for all including later ones, or None for those that it has now.
# The table `EVERY` stands for all that are not named.
Choice = Mapping[str, list[str] | str | None]

# Neither names a table, as the choice may be narrowed later.
_PURPOSES = {
    "describe": "List the tables and columns of the {service} database that can be queried. Use before writing SQL.",
    "query": "Run one read-only SELECT, in {database} syntax, on the {service} database. Use to look up, count or "
    "compare records, after describing its tables. Not for changes.",
}


def read_database(described: Document) -> Description:
    """Read what the adapter found. Its operations open nothing until tables are chosen."""
    if not described["tables"]:
        raise invalid("has no table that its login may read")
    operations = [Operation("explore", tool) for tool in _PURPOSES]
    return Description(described["database"], "Database", "", None, operations, tables=described["tables"])


def with_tables(description: Description, service: str, choice: Choice) -> Description:
    """Open the chosen tables and columns. Raises `InvalidInput`."""
    if not description.tables:
        raise_if_any([Problem("tables", "can be chosen only for a database")] if choice else [])
        return description
    present = {table["name"]: list(table["columns"]) for table in description.tables}
    if not choice:
        listed = (Problem(printable(name), printable(", ".join(columns), 2000)) for name, columns in present.items())
        cause = "choose what agents may read, with --table NAME or --table NAME:COLUMN,COLUMN. The database has:"
        raise InvalidInput(Problem("", cause), *listed)
    chosen = dict(choice)
    if EVERY in chosen and EVERY not in present:
        chosen = dict.fromkeys(present, chosen.pop(EVERY)) | chosen
    raise_if_any(_unknown_names(chosen, present))
    tables = {name: present[name] if columns is None else columns for name, columns in chosen.items()}
    operations = [_operation(each.path, service, description.format, tables) for each in description.operations]
    return replace(description, operations=operations)


def _unknown_names(chosen: Choice, present: dict[str, list[str]]) -> Iterator[Problem]:
    for name, columns in chosen.items():
        if name not in present:
            yield Problem(printable(name), f"is not a table that the login may read{suggestion(name, present)}")
        elif isinstance(columns, list):
            for column in (each for each in columns if each not in present[name]):
                yield Problem(
                    printable(name), f"has no column '{printable(column)}'{suggestion(column, present[name])}"
                )


def _operation(tool: str, service: str, database: str, tables: Document) -> Operation:
    endpoint = {"explore": tool, "tables": tables}
    return Operation(
        "explore",
        tool,
        f"{tool}_{service}",
        description=_PURPOSES[tool].format(service=service, database=database),
        input_schema=dict(adapter_class("sql").input_schema(endpoint, {})),
        endpoint=endpoint,
    )


def tables_in_words(tables: Mapping[str, list[str] | str]) -> str:
    """Such as `staff (name, dept); orders (every column, also those added later)`. Nothing is left out."""
    every = "every column, also those added later"
    text = "; ".join(f"{name} ({every if each == EVERY else ', '.join(each)})" for name, each in tables.items())
    return printable(text, len(text))
