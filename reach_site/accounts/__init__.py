"""Logging in to the console, a person's own pages, and the security headers of all pages."""
