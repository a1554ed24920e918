"""Reads Postman collections. They hold examples and live secrets, so only names and types are kept."""
