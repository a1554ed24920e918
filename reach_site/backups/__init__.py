"""Backing up, restoring and moving a whole store."""
