"""Other agents, which are given a task over A2A."""

from registry.adapters.a2a.adapter import A2aAdapter

ADAPTER = A2aAdapter
