"""Requests for a person's yes, their votes and the queue. It knows a call only by its task id."""
