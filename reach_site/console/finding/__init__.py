"""Pages about how agents find tools: the playground, what found nothing, and suggested examples."""
