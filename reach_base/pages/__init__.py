"""The base classes and display helpers that every package's console pages are built from."""
