"""Runs an accepted call: `executor` is the retry loop, `attempt` sends once, and `outcomes` ends the call."""
