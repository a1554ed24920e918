"""The record of what happened: the history, the statistics drawn from it, and alerts."""
