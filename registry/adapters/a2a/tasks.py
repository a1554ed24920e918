"""Reads a task or a message of either version, and says what its state means for the call."""

from typing import Any

from registry.adapters.errors import BusinessRefusal, ServiceFault, unusable

UNDER_WAY = ("submitted", "working", "unspecified", "unknown")
# A caller is given the task in these states. In any other that is not under way, the call has failed.
ANSWERED = ("completed", "input_required")

_ENDINGS = {
    "failed": ("The agent's task failed.", "task_failed"),
    "canceled": ("The agent's task was cancelled.", "task_failed"),
    "rejected": ("The agent gave the task up.", "task_failed"),
    "input_required": ("The agent asks for more input, and this tool holds no conversation.", "input_required"),
    "auth_required": ("The agent asks for a further login, which cannot be given from here.", "auth_required"),
}


def summary_of(answer: Any) -> dict[str, Any]:
    """The result that a caller sees."""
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
    raise unusable("The reply is neither a task nor a message.")


def checked(task: dict[str, Any], conversation: bool, worked: bool) -> dict[str, Any]:
    """No error from here is transient, as the task has been accepted."""
    state = task["state"]
    if state in (*UNDER_WAY, "completed") or (state == "input_required" and conversation):
        return task
    if state == "rejected" and not (worked or task["artifacts"]):
        raise BusinessRefusal("The agent rejected the task.", body=task)
    message, code = _ENDINGS.get(state, ("The agent's task is in a state that is not known.", "unexpected_reply"))
    raise ServiceFault(message, code=code, transient=False, body=task)


def _summary(state: str, task_id: Any, source: Any, message: Any, artifacts: list[Any]) -> dict[str, Any]:
    said = {"message": _content(message), "artifacts": artifacts}
    return {"state": state, **said, "task_id": task_id, "context_id": source.get("contextId")}


def _artifact(artifact: Any) -> dict[str, Any]:
    named = {
        name: artifact[name] for name in ("name", "description") if isinstance(artifact, dict) and name in artifact
    }
    return named | {"content": _content(artifact)}


def _content(holder: Any) -> Any:
    parts = [_part(part) for part in _list(holder.get("parts"))] if isinstance(holder, dict) else []
    return parts[0] if len(parts) == 1 else parts or None


def _part(part: Any) -> Any:
    """Text and data as themselves, and bytes as other adapters give them. A URL is passed on, and never fetched."""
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
