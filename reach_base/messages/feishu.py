"""Custom bots of Feishu and Lark."""

import base64
import hmac
import time
from typing import Any

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.messages import posting, text
from reach_base.messages.base import Envelope, Outcome, Sender, Target

# The whole request may have 20 KB, and JSON's escapes can double the text.
FACTS_BYTES = 8000
# Malformed, wrong signature or clock, and keyword missing.
_PERMANENT = {"9499": Outcome.REFUSED, "19021": Outcome.LOGIN_REFUSED, "19024": Outcome.REFUSED}
_PAUSES = {"11232": posting.THROTTLED_SECONDS}


def signature(secret: str, timestamp: str) -> str:
    # Unlike DingTalk, Feishu makes this the key and signs nothing.
    return base64.b64encode(hmac.digest(f"{timestamp}\n{secret}".encode(), b"", "sha256")).decode()


def send(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    message = envelope.message
    elements: list[dict[str, Any]] = [{"tag": "div", "text": _plain(text.facts_of(message, FACTS_BYTES))}]
    if message.link:
        button = {"tag": "button", "type": "primary", "text": _plain(text.label_of(message)), "url": message.link}
        elements.append({"tag": "action", "actions": [button]})
    card = {"header": {"title": _plain(text.title_of(message))}, "elements": elements}
    body = {"msg_type": "interactive", "card": card}
    if target.secret:
        timestamp = str(int(time.time()))
        body |= {"timestamp": timestamp, "sign": signature(target.secret, timestamp)}
    response = posting.post(target, exact_json.dumps(body), deadline)
    posting.raise_for_code(target, response, ("code", "msg"), _PERMANENT, _PAUSES)


def _plain(words: str) -> dict[str, str]:
    return {"tag": "plain_text", "content": words}


# 100 messages a minute.
SENDER = Sender(send, gap_seconds=0.65, shown=lambda message: text.facts_of(message, FACTS_BYTES))
