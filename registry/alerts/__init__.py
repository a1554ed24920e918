"""Alerts about what is registered: credentials, tools that have changed, and masks that match nothing."""
