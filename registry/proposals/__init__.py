"""Stores an owner's changes as `Proposal` rows, which take no effect until `registry.lifecycle` publishes them.

A submitted entry replaces the open proposal of its name, so to edit one, start from `entries.working_entry`. An entry
may name services and capabilities that are only proposed so far. A proposed credential keeps its secret when a later
entry gives none.
"""
