"""Pages about how agents find tools: the playground, searches that went wrong, and suggested examples."""
