"""The trace page and its report."""
