"""Watches the calls: statistics, checks, alert messages, the usage report, metrics and spans."""
