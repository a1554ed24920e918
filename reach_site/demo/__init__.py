"""A small shop, and an installation set up to reach it."""
