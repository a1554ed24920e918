"""Decides when and where an attempt is made: routes, retries, timeouts, slots, rate limits and circuit breakers."""
