"""Logging in to the console, and what a browser is told to allow there."""
