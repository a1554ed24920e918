"""The entrances. Each is thin and ends at the gate."""
