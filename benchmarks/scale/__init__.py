"""Whether calls stay cheap and sure as the registry and the history grow."""
