"""Tools and steps for workflows. Each tool takes any parameters, and the shop answers a write with what it got."""

from tests.support import cast
from tests.support.http_service import Answer


def tool(name, method="POST", **changes):
    route = {"service": "shop", "method": method, "path": f"/{name}"}
    return {
        "name": name,
        "input_schema": {"type": "object", "additionalProperties": True},
        "endpoint_config": route,
    } | changes


def step(name, capability=None, params=None, **more):
    return {"id": name, "capability": capability or name, "params": params or {}, **more}


def undo(capability="undo", **params):
    return {"capability": capability, "params": params}


def workflow(*steps, name="flow", **changes):
    return {
        "name": name,
        "input_schema": {"type": "object", "additionalProperties": True},
        "steps": list(steps),
    } | changes


def define(*steps, tools=(), **changes):
    """Saves the workflow `flow`, and grants every workflow."""
    grants = [cast.grant(resource="workflow/*", action="execute")]
    cast.configure(capabilities=list(tools), workflows=[workflow(*steps, **changes)], grants=grants)


def stock_shop(service):
    writes = map(tool, ("reserve", "pay", "ship", "undo"))
    cast.configure(
        capabilities=[tool("look", "GET"), tool("peek", "GET"), *writes, tool("held", requires_approval=True)]
    )
    service.on("POST", "*", lambda request: Answer(json=request.json() if request.body else {}))


def sent(service):
    return [request.path[1:] for request in service.requests]


def bodies(service, name):
    return [request.json() for request in service.requests if request.path == f"/{name}"]


def statuses(reply):
    return {line["id"]: line["status"] for line in reply["meta"]["steps"]}


def waited_for(reply):
    (wait,) = reply["meta"]["waiting_for"]
    return wait
