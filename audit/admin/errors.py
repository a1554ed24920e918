"""A call's error as a person reads it. The fields that only a program needs are folded away."""

from typing import Any

from django.template.loader import render_to_string

from audit.admin.display import shown


def error_shown(error: Any) -> Any:
    """Takes the error as the history has it, where shortening may have left out any part."""
    if not (isinstance(error, dict) and error.get("message")):
        return shown(error)
    upstream = error.get("upstream")
    reply = upstream if isinstance(upstream, dict) else {}
    context = {"error": error, "status": reply.get("status"), "body": reply.get("body") and shown(reply["body"])}
    return render_to_string("console/call_error.html", context | {"whole": shown(error)})
