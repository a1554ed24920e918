"""What a model is shown of a result."""

from routing.shaping.previews import Preview, preview

__all__ = ["Preview", "preview"]
