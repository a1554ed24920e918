"""Reads gRPC descriptors."""
