"""The review queue, where proposals are published or sent back, and members' requests for access are decided."""
