"""Counts of calls by time, agent, capability and service. They outlive the entries that they are made from."""
