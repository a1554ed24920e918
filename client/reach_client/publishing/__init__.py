"""Publishes Python functions as capabilities."""
