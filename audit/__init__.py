"""The record of what happened, the alerts it raises, and the keys that protect the store."""
