"""Calls a method of a gRPC service."""

from registry.adapters.grpc.adapter import GrpcAdapter

ADAPTER = GrpcAdapter
