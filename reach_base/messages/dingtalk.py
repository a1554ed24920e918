"""DingTalk's custom robots. Plain text is sent, since a card is markdown with no documented way to escape it."""

import base64
import hmac
import time

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.messages import posting, text
from reach_base.messages.base import Envelope, Outcome, Sender, Target

# The whole request may have 20,000 bytes, and JSON's escapes can double the text.
TEXT_BYTES = 9000
# Keyword, signature, clock or IP address refused; unknown token; too large.
_PERMANENT = {"310000": Outcome.REFUSED, "400101": Outcome.LOGIN_REFUSED, "460101": Outcome.REFUSED}
# A robot that sent too much is blocked for ten minutes.
_PAUSES = {"410100": 600, "130101": 600}


def send(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    query = {}
    if target.secret:
        timestamp = str(time.time_ns() // 1_000_000)
        digest = hmac.digest(target.secret.encode(), f"{timestamp}\n{target.secret}".encode(), "sha256")
        query = {"timestamp": timestamp, "sign": base64.b64encode(digest).decode()}
    body = {"msgtype": "text", "text": {"content": text.whole_text(envelope.message, TEXT_BYTES)}}
    response = posting.post(target, exact_json.dumps(body), deadline, query=query)
    posting.raise_for_code(target, response, ("errcode", "errmsg"), _PERMANENT, _PAUSES)


# 20 messages a minute.
SENDER = Sender(send, gap_seconds=3.1, shown=lambda message: text.whole_text(message, TEXT_BYTES))
