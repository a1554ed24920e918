"""A2A's tasks and messages: building a message, reading a task, and signing the ids of a conversation.

Ids are signed for the caller who began the conversation. The other agent sees only the gateway's credential, so it
would let any caller continue any task.
"""

import hmac
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from reach_base import exact_json
from reach_base.problems import Problem, field_path
from registry.adapters import errors, placeholders
from registry.adapters.base import Attempt, Config, Params

IN_PROGRESS = ("submitted", "working", "unspecified", "unknown")
# A caller is given the task in these states. In any other that is not under way, the call has failed.
ANSWERED = ("completed", "input_required")

_FAILED_STATES = {
    "failed": ("The agent's task failed.", "task_failed"),
    "canceled": ("The agent's task was cancelled.", "task_failed"),
    "rejected": ("The agent gave the task up.", "task_failed"),
    "input_required": ("The agent asks for more input, and this tool holds no conversation.", "input_required"),
    "auth_required": ("The agent asks for a further login, which cannot be given from here.", "auth_required"),
}

CONVERSATION = {"task_id": "taskId", "context_id": "contextId"}

_SIGNATURE_DIGITS = 24
_SIGNATURE = re.compile(rf"~[0-9a-f]{{{_SIGNATURE_DIGITS}}}\Z")


def summary_of(answer: Any) -> dict[str, Any]:
    """Turn a task or a message, of either version, into the result that a caller sees."""
    match answer:
        case {"task": dict(inner)} | {"message": dict(inner)}:
            return summary_of(inner)
        case {"id": str(identifier), "status": dict(status)} if identifier:
            # Protobuf's JSON leaves out a field that has its default.
            state = str(status.get("state", "unspecified")).removeprefix("TASK_STATE_").lower().replace("-", "_")
            artifacts = [_artifact(each) for each in _list(answer.get("artifacts"))]
            return _summary(state, identifier, answer, status.get("message"), artifacts)
        case {"parts": list()}:
            return _summary("completed", answer.get("taskId"), answer, answer, [])
    raise errors.unusable("The reply is neither a task nor a message.")


def require_usable_state(task: dict[str, Any], conversation: bool, worked: bool) -> dict[str, Any]:
    """Return the task, or raise if it has failed. No such error is transient, as the task was accepted."""
    state = task["state"]
    if state in (*IN_PROGRESS, "completed") or (state == "input_required" and conversation):
        return task
    if state == "rejected" and not (worked or task["artifacts"]):
        raise errors.BusinessRefusal("The agent rejected the task.", body=task)
    message, code = _FAILED_STATES.get(state, ("The agent's task is in a state that is not known.", "unexpected_reply"))
    raise errors.ServiceFault(message, code=code, transient=False, body=task)


def _summary(state: str, task_id: Any, source: Any, message: Any, artifacts: list[Any]) -> dict[str, Any]:
    content = {"message": _content(message), "artifacts": artifacts}
    return {"state": state, **content, "task_id": task_id, "context_id": source.get("contextId")}


def _artifact(artifact: Any) -> dict[str, Any]:
    given = artifact if isinstance(artifact, dict) else {}
    return {name: given[name] for name in ("name", "description") if name in given} | {"content": _content(artifact)}


def _content(holder: Any) -> Any:
    parts = [_part(part) for part in _list(holder.get("parts"))] if isinstance(holder, dict) else []
    return parts[0] if len(parts) == 1 else parts or None


def _part(part: Any) -> Any:
    """Convert a part to JSON: text and data as they are, and bytes as base64. A URL is passed on, never fetched."""
    match part:
        case {"text": value} | {"data": value}:
            return value
        case {"raw": data}:
            return {"encoding": "base64", **_about(part.get("mediaType"), part.get("filename")), "data": data}
        case {"url": url}:
            return {"url": url, **_about(part.get("mediaType"), part.get("filename"))}
        case {"file": dict(file)}:
            place = {"raw": file["bytes"]} if "bytes" in file else {"url": file.get("uri")}
            return _part(place | {"mediaType": file.get("mimeType"), "filename": file.get("name")})
    return part


def _about(content_type: Any, filename: Any) -> dict[str, Any]:
    return {"content_type": content_type or "application/octet-stream", **({"filename": filename} if filename else {})}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def message_of(endpoint: Config, params: Params, identifier: str) -> dict[str, Any]:
    """Build a call's message in version 1.0. Parameters are parts of their own, never spliced into the instruction."""
    texts = [text for text in (endpoint.get("instruction"), params.get("message")) if text]
    parts = [{"text": text} for text in texts] + ([{"data": data}] if (data := _data(endpoint, params)) else [])
    ids = {CONVERSATION[name]: params[name] for name in _ids(endpoint) if params.get(name)}
    hint = {"metadata": {"skill": endpoint["skill"]}} if "skill" in endpoint else {}
    return {"messageId": identifier, "role": "ROLE_USER", "parts": parts, **ids, **hint}


def param_problems(endpoint: Config, params: Params) -> Iterator[Problem]:
    for name in ("message", *_ids(endpoint)):
        if not isinstance(params.get(name), str | None):
            yield Problem(name, "must be text")
    for path, value in placeholders.leaves(_data(endpoint, params)):
        # A2A defines data as a protobuf value, in which every number is a double.
        if isinstance(value, int | Decimal) and Decimal(repr(float(Decimal(value)))) != value:
            yield Problem(field_path(path), "has more digits than A2A keeps of a number; it must be sent as text")
    if not message_of(endpoint, params, "")["parts"]:
        yield Problem("message", "must not be empty, as there would be nothing to send")


def _ids(endpoint: Config) -> list[str]:
    return list(CONVERSATION) if endpoint.get("conversation") else []


def _data(endpoint: Config, params: Params) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in ("message", *_ids(endpoint))}


def sign_ids(task: dict[str, Any], config: Config, attempt: Attempt) -> dict[str, Any]:
    """Sign a task's ids for its caller."""
    return task | {name: _sign(name, str(task[name]), config, attempt) for name in CONVERSATION if task[name]}


def verified_params(config: Config, attempt: Attempt) -> Mapping[str, Any]:
    """Return the parameters with the ids' signatures removed. Raises `NotSent` if an id is not this caller's."""
    params = dict(attempt.params)
    for name in filter(params.get, CONVERSATION):
        given, params[name] = params[name], without_signature(params[name])
        if not hmac.compare_digest(given.encode(), _sign(name, params[name], config, attempt).encode()):
            advice = "Pass it exactly as it came, or leave it out to start anew."
            cause = f"The {name} was not given to this caller. {advice}"
            raise errors.NotSent(cause, code="invalid_params", transient=False)
    return params


def without_signature(identifier: str) -> str:
    return _SIGNATURE.sub("", identifier)


def _sign(name: str, identifier: str, config: Config, attempt: Attempt) -> str:
    # Two agents may both have a task 1.
    subject = exact_json.canonical([config["base_url"], config.get("tenant", ""), name, identifier])
    return f"{identifier}~{hmac.digest(attempt.caller.encode(), subject, 'sha256').hex()[:_SIGNATURE_DIGITS]}"
