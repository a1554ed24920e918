"""Turns a stored credential into the login for one attempt: a followed file, a cached token, and what to mask."""
