"""Turns a stored credential into the `Login` that an adapter sends, reading secret files and fetching tokens."""
