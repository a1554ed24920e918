"""An adapter's checks of its settings, each as one text."""

from reach_base.schemas import Schema
from registry.adapters import adapter_class


def service_problems(name, **config):
    adapter = adapter_class(name)
    return "; ".join(map(str, Schema(adapter.service_schema).problems(config) or adapter.check_service(config)))


def endpoint_problems(name, endpoint, *parameters):
    adapter, schema = adapter_class(name), {"type": "object", "properties": {each: {} for each in parameters}}
    problems = Schema(adapter.endpoint_schema).problems(endpoint) or adapter.check_endpoint(endpoint, schema)
    return "; ".join(map(str, problems))
