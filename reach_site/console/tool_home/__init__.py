"""A tool's home page, to which lists, reviews and alerts lead."""
