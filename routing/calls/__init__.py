"""The gate, the Call row and its states, the task that runs a call, and the sweeper."""
