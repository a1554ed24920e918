"""Calls that the gateway makes by itself, at set times, as a named agent."""
