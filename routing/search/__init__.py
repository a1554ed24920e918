"""Finds capabilities from words, and describes them to models."""
