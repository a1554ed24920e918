"""What a model is shown of a result."""

from routing.results.shaping import Preview, preview

__all__ = ["Preview", "preview"]
