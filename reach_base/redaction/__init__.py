"""Keeps secrets and personal data out of what is shown, logged or recorded."""
