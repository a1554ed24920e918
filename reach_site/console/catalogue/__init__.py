"""The catalogue of published tools, for everyone who can log in."""
