"""REST and other plain HTTP services."""

from registry.adapters.http.adapter import HttpAdapter

ADAPTER = HttpAdapter
