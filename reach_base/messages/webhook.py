"""Senders for webhooks and callbacks, signed as Standard Webhooks. A program reads them, so text is not escaped."""

import base64
import hmac
import time
from http import HTTPStatus
from typing import Any

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.http.messages import Response
from reach_base.messages import posting
from reach_base.messages.base import Envelope, Sender, SendFailed, Target

_PREFIX = "whsec_"


def secret_problem(secret: str) -> str | None:
    try:
        valid = secret.startswith(_PREFIX) and 24 <= len(_key(secret)) <= 64
    except ValueError:
        valid = False
    return None if valid else f"must be {_PREFIX} and then 24 to 64 bytes in base64, as from `openssl rand -base64 32`"


def send(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    message = envelope.message
    facts = [{"label": label, "value": value} for label, value in message.facts]
    fields = {"title": message.title, "facts": facts, "link": message.link, "data": message.data}
    posting.raise_for_status(_post_signed(target, envelope, fields, deadline))


def _post_signed(target: Target, envelope: Envelope, fields: dict[str, Any], deadline: Deadline) -> Response:
    body = exact_json.dumps({"type": envelope.event, "timestamp": envelope.created_at.isoformat(), **fields})
    timestamp = str(int(time.time()))
    digest = hmac.digest(_key(target.secret), f"{envelope.id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "webhook-id": envelope.id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
    }
    return posting.post(target, body, deadline, headers=headers)


def _key(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix(_PREFIX), validate=True)


SENDER = Sender(send)


def _send_callback(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    """Tell an agent's application the outcome of a call."""
    response = None
    try:
        response = _post_signed(target, envelope, {"data": envelope.message.data}, deadline)
        posting.raise_for_status(response)
    except SendFailed as failure:
        # A 404 during a deployment, or a 401 while a secret is being replaced, must not lose an outcome.
        failure.permanent = response is not None and response.status == HTTPStatus.GONE
        raise


CALLBACK = Sender(_send_callback)
