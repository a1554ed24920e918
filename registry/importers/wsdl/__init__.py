"""Reads WSDL 1.1."""
