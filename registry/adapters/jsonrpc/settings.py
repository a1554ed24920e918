"""The settings of the JSON-RPC adapter, and their checks."""

from reach_base.schemas import object_schema
from registry.adapters.rpc import ARGUMENTS, METHOD, RpcSettings, service_schema


class JsonRpcSettings(RpcSettings):
    name = "jsonrpc"
    description = "JSON-RPC 2.0 over HTTP"
    service_schema = service_schema("JSON-RPC")
    endpoint_schema = object_schema({"method": METHOD, "arguments": ARGUMENTS}, "method")
