"""Plain Python that every other package may use."""

__version__ = "0.1.0"
