"""What every other package may use: plain Python by topic, and two Django parts, `store` and `pages`."""

__version__ = "0.1.0"
