"""Runs one SQL statement with bound parameters."""

from registry.adapters.sql.adapter import SqlAdapter

ADAPTER = SqlAdapter
