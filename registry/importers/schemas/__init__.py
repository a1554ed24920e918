"""Turns the schemas in a description into self-contained JSON Schema for a tool's parameters."""
