"""Whether calls stay cheap and sure as the registry, the history and the crowd grow."""
