"""Runs workflows and plans: calls whose work is to make other calls."""
