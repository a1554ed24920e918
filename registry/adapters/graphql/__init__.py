"""Runs a stored GraphQL query or mutation."""

from registry.adapters.graphql.adapter import GraphqlAdapter

ADAPTER = GraphqlAdapter
