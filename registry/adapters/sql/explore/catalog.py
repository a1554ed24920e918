"""Reads a database's tables from its own catalog, and narrows them to those that an endpoint opens."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from registry.adapters.errors import AuthenticationRefused, RolledBack
from registry.adapters.sql.explore.dialects import MARIADB, MYSQL, POSTGRES, SQLITE, Dialect

EVERY_COLUMN = "*"

Row = dict[str, Any]
# Runs a read-only statement with its parameters.
Reader = Callable[[str, dict[str, Any]], list[Row]]
# An endpoint's `tables`: the open columns of each table, or `EVERY_COLUMN`.
AllowList = Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    comment: str = ""
    # The schema, table and column of a foreign key's target.
    references: tuple[str, str, str] | None = None


@dataclass(frozen=True)
class Table:
    schema: str
    name: str
    # Whether the name alone finds it.
    in_default_schema: bool
    is_view: bool
    columns: list[Column]
    primary_key: list[str] = field(default_factory=list)
    comment: str = ""
    # Whether its rows may be stored in the order of any column, as a view's or a partitioned table's may.
    has_own_order: bool = False
    has_hidden_columns: bool = False
    # What keeps its rows from coming in the order of a hidden column.
    needs_sorting: bool = False
    ignored_indexes: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.name if self.in_default_schema else f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class Catalog:
    dialect: Dialect
    tables: list[Table]
    # What the allow-list names, and the database does not have or the login may not read.
    missing: list[str] = field(default_factory=list)


def read_catalog(kind: str, read: Reader, allowed: AllowList | None) -> Catalog:
    """Return the tables and columns that are allowed, or with None all that the login can read.

    Raises `AuthenticationRefused` for a superuser's login.
    """
    # An entry may begin with its schema, and a name may hold a dot.
    names = None if allowed is None else [name for each in allowed for name in (each, each.partition(".")[2])]
    dialect, rows = _READERS[kind](read, {"every": names is None, "names": names or []})
    tables = [_table(list(columns)) for _, columns in groupby(rows, itemgetter("space", "tab"))]
    return Catalog(dialect, tables) if allowed is None else _narrowed(dialect, tables, allowed)


def _table(rows: list[Row]) -> Table:
    first = rows[0]
    # A column with several foreign keys comes once for each.
    columns = {
        row["col"]: Column(
            row["col"],
            row["type"],
            row.get("comment") or "",
            (row["to_space"], row["to_tab"], row["to_col"]) if row["to_col"] else None,
        )
        for row in rows
    }
    key = list(dict.fromkeys(row["col"] for row in rows if row["in_key"]))
    return Table(
        *(first["space"], first["tab"], bool(first["is_default"]), bool(first["is_view"]), list(columns.values())),
        primary_key=key if len(key) == first.get("key_length", len(key)) else [],
        comment=first.get("about") or "",
        has_own_order=bool(first["is_view"] or first.get("has_own_order")),
        has_hidden_columns=bool(first.get("granted_by_column")),
    )


def _narrowed(dialect: Dialect, tables: list[Table], allowed: AllowList) -> Catalog:
    # MySQL compares the names of tables exactly, unlike its other names.
    table_key = str if dialect.is_mysql else dialect.key
    known = {table_key(name): table for table in tables for name in (f"{table.schema}.{table.name}", table.label)}
    opened, missing = {}, []
    for name, wanted in allowed.items():
        if not (table := known.get(table_key(name))):
            missing.append(name)
            continue
        present = {dialect.key(column.name) for column in table.columns}
        keys = present
        if wanted != EVERY_COLUMN:
            keys = set(map(dialect.key, wanted))
            missing += [f"{name}.{column}" for column in wanted if dialect.key(column) not in present]
        has_key = keys.issuperset(map(dialect.key, table.primary_key))
        hides = table.has_hidden_columns or not keys >= present
        table = replace(
            table,
            columns=[column for column in table.columns if dialect.key(column.name) in keys],
            # A part of a key is no key, and to call it a part would tell of a hidden column.
            primary_key=table.primary_key if has_key else [],
            has_hidden_columns=hides,
            # Except on PostgreSQL, rows are stored in the order of their key.
            needs_sorting=hides and (table.has_own_order or not (has_key or dialect.is_postgres)),
        )
        if table.columns:
            opened[table.schema, table.name] = table
    return Catalog(dialect, list(opened.values()), missing)


def with_order_hidden(catalog: Catalog, read: Reader) -> Catalog:
    """Mark the tables that an index could return in the order of a hidden column.

    With an index on `salary`, MySQL and SQLite answer `SELECT id FROM staff` from it, lowest paid first.
    """
    dialect, names = catalog.dialect, [table.name for table in catalog.tables if table.has_hidden_columns]
    indexes: dict[tuple[str, str], dict[str, list[str | None]]] = {}
    for row in read(_INDEXES[dialect.name], {"names": names}) if names else ():
        # MySQL and MariaDB each have a word for an index that is switched off, and refuse a hint that names one.
        if row.get("IS_VISIBLE") != "NO" and row.get("IGNORED") != "YES":
            indexes.setdefault((row["space"], row["tab"]), {}).setdefault(row["idx"], []).append(row["col"])

    def marked(table: Table) -> Table:
        shown = {column.name for column in table.columns}
        telling = [
            name
            for name, columns in indexes.get((table.schema, table.name), {}).items()
            # On PostgreSQL an index does not hold the key, so one on hidden columns alone gives no open value.
            if not shown.issuperset(columns)
            and not (dialect.is_postgres and (len(columns) == 1 or {None, *shown}.isdisjoint(columns)))
        ]
        if dialect.is_mysql and not table.needs_sorting:
            return replace(table, ignored_indexes=telling)
        return replace(table, needs_sorting=table.needs_sorting or bool(telling))

    return replace(catalog, tables=[marked(table) if table.has_hidden_columns else table for table in catalog.tables])


def _refuse_superuser() -> AuthenticationRefused:
    return AuthenticationRefused(
        "A superuser's login may not be used to explore a database. Give the service a read credential for a "
        "database user that has only SELECT.",
        code="superuser_login",
    )


# The three roles reach the server's files, and so can become a superuser.
_POSTGRES_IS_SUPERUSER = """
SELECT 1 FROM pg_catalog.pg_roles
WHERE pg_catalog.pg_has_role(session_user, oid, 'MEMBER')
  AND (rolsuper OR rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program'))
"""
_POSTGRES_COLUMNS = """
SELECT n.nspname AS space, c.relname AS tab, pg_catalog.pg_table_is_visible(c.oid) AS is_default,
  c.relkind = 'v' AS is_view, pg_catalog.obj_description(c.oid, 'pg_class') AS about,
  c.relkind IN ('f', 'm') OR c.relhassubclass
    OR EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisclustered) AS has_own_order,
  NOT pg_catalog.has_table_privilege(c.oid, 'SELECT') AS granted_by_column,
  a.attname AS col, pg_catalog.col_description(c.oid, a.attnum) AS comment,
  coalesce(
    (SELECT 'enum(' || string_agg(quote_literal(enumlabel), ',' ORDER BY enumsortorder) || ')'
     FROM pg_catalog.pg_enum WHERE enumtypid = a.atttypid),
    pg_catalog.format_type(a.atttypid, a.atttypmod)
  ) AS type,
  a.attnum = ANY (p.conkey) AS in_key, cardinality(p.conkey) AS key_length,
  target.object_names[1] AS to_space, target.object_names[2] AS to_tab, target.object_names[3] AS to_col
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_catalog.pg_constraint p ON p.conrelid = c.oid AND p.contype = 'p'
LEFT JOIN pg_catalog.pg_constraint f
  ON f.conrelid = c.oid AND f.contype = 'f' AND f.conkey = ARRAY[a.attnum] AND f.conparentid = 0
LEFT JOIN pg_catalog.pg_identify_object_as_address(c.tableoid, f.confrelid, f.confkey[1]) target ON true
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
  AND ((:every AND NOT c.relispartition) OR c.relname IN :names)
  AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_column_privilege(c.oid, a.attnum, 'SELECT')
ORDER BY is_default DESC, space, tab, a.attnum
"""


def _from_postgres(read: Reader, which: dict[str, Any]) -> tuple[Dialect, list[Row]]:
    if read(_POSTGRES_IS_SUPERUSER, {}):
        raise _refuse_superuser()
    return POSTGRES, read(_POSTGRES_COLUMNS, which)


_MYSQL_SUPERUSER = re.compile(
    r"GRANT (?:[\w ]+, ?)*?(?:ALL PRIVILEGES|SUPER|FILE|CREATE USER|SYSTEM_USER|SYSTEM_VARIABLES_ADMIN)"
    r"\b[\w ,]* ON \*\.\*"
)
# These are joined here, as the server would open every table of every database to do so.
_IN_MYSQL = "table_schema = DATABASE() AND (:every OR table_name IN :names)"
_MYSQL_TABLES = f"""
SELECT table_name AS tab, table_type = 'VIEW' AS is_view, IF(table_type = 'VIEW', '', table_comment) AS about,
  create_options LIKE '%partitioned%' AS has_own_order
FROM information_schema.tables WHERE {_IN_MYSQL}
"""
_MYSQL_COLUMNS = f"""
SELECT table_schema AS space, table_name AS tab, 1 AS is_default, column_name AS col,
  CAST(column_type AS CHAR) AS type, CAST(column_comment AS CHAR) AS comment, column_key = 'PRI' AS in_key
FROM information_schema.columns WHERE {_IN_MYSQL} AND FIND_IN_SET('select', privileges)
ORDER BY CAST(table_name AS BINARY), ordinal_position
"""
_MYSQL_REFERENCES = f"""
SELECT table_name AS tab, MIN(column_name) AS col, MIN(referenced_table_schema) AS to_space,
  MIN(referenced_table_name) AS to_tab, MIN(referenced_column_name) AS to_col
FROM information_schema.key_column_usage WHERE {_IN_MYSQL} AND referenced_table_name IS NOT NULL
GROUP BY table_name, constraint_name HAVING COUNT(*) = 1
"""


def _from_mysql(read: Reader, which: dict[str, Any]) -> tuple[Dialect, list[Row]]:
    grants = [grant for row in read("SHOW GRANTS", {}) for grant in row.values()]
    if any(map(_MYSQL_SUPERUSER.match, grants)):
        raise _refuse_superuser()
    dialect = MARIADB if "MariaDB" in read("SELECT VERSION() AS version", {})[0]["version"] else MYSQL
    tables = {row["tab"]: row for row in read(_MYSQL_TABLES, which)}
    by_column = _unquoted("\n".join(grant for grant in grants if "SELECT (" in grant))
    for name, table in tables.items():
        # Such a login is not shown the table's other columns, nor their place in its key and indexes.
        if f".{_unquoted(name)} TO " in by_column:
            table |= {"granted_by_column": True, "has_own_order": True, "key_length": None}
    references = {(row["tab"], row["col"]): row for row in read(_MYSQL_REFERENCES, which)}
    columns = (row for row in read(_MYSQL_COLUMNS, which) if row["tab"] in tables)
    return dialect, [
        row | tables[row["tab"]] | references.get((row["tab"], row["col"]), {"to_col": None}) for row in columns
    ]


def _unquoted(text: str) -> str:
    return re.sub('[`"]', "", text)


_SQLITE_TABLES = """
SELECT name FROM sqlite_master
WHERE type IN ('table', 'view') AND substr(name, 1, 7) <> 'sqlite_' AND (:every OR name COLLATE NOCASE IN :names)
ORDER BY name
"""
_SQLITE_COLUMNS = """
SELECT 'main' AS space, t.name AS tab, 1 AS is_default, t.type = 'view' AS is_view,
  c.name AS col, c.type AS type, c.pk AS in_key, 'main' AS to_space, f."table" AS to_tab,
  coalesce(f."to", (SELECT name FROM pragma_table_info(f."table") WHERE pk)) AS to_col
FROM sqlite_master t
CROSS JOIN pragma_table_xinfo(t.name) c
LEFT JOIN pragma_foreign_key_list(t.name) f
  ON f."from" = c.name AND NOT EXISTS (SELECT 1 FROM pragma_foreign_key_list(t.name) WHERE id = f.id AND seq > 0)
WHERE t.type IN ('table', 'view') AND t.name IN :names AND c.hidden <> 1
ORDER BY t.name, c.cid
"""


def _from_sqlite(read: Reader, which: dict[str, Any]) -> tuple[Dialect, list[Row]]:
    return SQLITE, list(_sqlite_columns(read, [row["name"] for row in read(_SQLITE_TABLES, which)]))


def _sqlite_columns(read: Reader, names: list[str]) -> Iterator[Row]:
    """One broken view fails the whole statement, so the list is halved until that view can be left out."""
    try:
        yield from read(_SQLITE_COLUMNS, {"names": names})
    except RolledBack as error:
        if error.code != "bad_statement" or not names:
            raise
        if middle := len(names) // 2:
            yield from _sqlite_columns(read, names[:middle])
            yield from _sqlite_columns(read, names[middle:])


# A part that is an expression has no column.
_INDEXES = {
    "postgres": """
        SELECT n.nspname AS space, c.relname AS tab, CAST(i.indexrelid AS text) AS idx, a.attname AS col
        FROM pg_catalog.pg_index i
        JOIN pg_catalog.pg_class c ON c.oid = i.indrelid
        JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        CROSS JOIN pg_catalog.unnest(i.indkey) AS part(number)
        LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum = part.number
        WHERE c.relname IN :names
    """,
    "mysql": """
        SELECT table_schema AS space, table_name AS tab, index_name AS idx, column_name AS col, s.*
        FROM information_schema.statistics s WHERE table_schema = DATABASE() AND table_name IN :names
    """,
    "sqlite": """
        SELECT 'main' AS space, t.name AS tab, i.name AS idx, c.name AS col
        FROM sqlite_master t CROSS JOIN pragma_index_list(t.name) i CROSS JOIN pragma_index_info(i.name) c
        WHERE t.type = 'table' AND t.name IN :names
    """,
}
_READERS = {"postgres": _from_postgres, "mysql": _from_mysql, "sqlite": _from_sqlite}
