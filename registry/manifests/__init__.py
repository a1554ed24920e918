"""Manifests: their files, the kind behind each section, and the writer that `registry.changes` uses."""
