"""Requests for approval, their votes and the queue. This package knows a call only by its task id."""
