"""The tamper-evident history: writing entries, chaining them, and verifying, searching and pruning them."""
