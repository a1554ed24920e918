"""Tells an agent's application what became of a call, signed as Standard Webhooks."""

from http import HTTPStatus

from reach_base.deadline import Deadline
from reach_base.messages import posting, webhook
from reach_base.messages.base import Envelope, Sender, SendFailed, Target


def send(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    response = None
    try:
        response = webhook.post_signed(target, envelope, {"data": envelope.message.data}, deadline)
        posting.raise_for_status(response)
    except SendFailed as failure:
        # A 404 during a deployment, or a 401 while a secret is being replaced, must not lose an outcome.
        failure.permanent = response is not None and response.status == HTTPStatus.GONE
        raise


SENDER = Sender(send)
