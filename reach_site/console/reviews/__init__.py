"""The review queue, where proposals are published or declined."""
