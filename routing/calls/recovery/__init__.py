"""Settles what a crash, an outage or a restore has left behind, so that every accepted call ends."""
