"""Reads GraphQL schemas."""
