"""A PostgreSQL, MySQL, MariaDB or SQLite database, by one SQL statement."""

from registry.adapters.sql.adapter import SqlAdapter

ADAPTER = SqlAdapter
