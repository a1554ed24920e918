"""Reads a reply that the protocol calls a success, for services that report errors or unfinished jobs inside one."""

from typing import Any

from reach_base.conditions import ConditionError, compiled
from registry.adapters.base import Reply
from registry.adapters.errors import AdapterError, BusinessRefusal, ServiceFault, unusable
from registry.compiled import RouteEntry


def tested(route: RouteEntry, reply: Reply) -> Reply | AdapterError:
    try:
        if _holds(route.options.get("fault_when"), reply):
            return ServiceFault("The service reported a fault of its own.", body=reply.value)
        if "success_when" in route.options and not _holds(route.options["success_when"], reply):
            return BusinessRefusal("The service reported an error.", body=reply.value)
    except ConditionError as error:
        return _unreadable(f"The reply cannot be tested for success: {error}.", reply)
    return reply


def job_params(route: RouteEntry, reply: Reply) -> dict[str, Any] | AdapterError:
    """The parameters with which to ask after the job that this reply has started."""
    params = {}
    for name, path in route.options["job"]["params"].items():
        value = reply.value
        for step in path.split("."):
            value = value.get(step) if isinstance(value, dict) else None
        if value is None:
            return _unreadable(f"The reply has no '{path}' by which to follow its job.", reply)
        params[name] = value
    return params


def job_outcome(route: RouteEntry, reply: Reply) -> Reply | AdapterError | None:
    """None while the job is still running."""
    job = route.options["job"]
    try:
        if _holds(job.get("failed_when"), reply):
            # Not a refusal: a job that fails has started, and may have done a part of its work.
            return ServiceFault("The job failed.", code="job_failed", transient=False, body=reply.value)
        return reply if _holds(job["done_when"], reply) else None
    except ConditionError as error:
        return _unreadable(f"The job's state cannot be read: {error}.", reply)


def _holds(condition: str | None, reply: Reply) -> bool:
    return condition is not None and compiled(condition).holds({"result": reply.value})


def _unreadable(message: str, reply: Reply) -> ServiceFault:
    return unusable(message, body=reply.value)
