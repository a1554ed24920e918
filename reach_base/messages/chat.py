"""Senders for group chats: Slack's incoming webhooks, and the bots of Feishu (Lark), DingTalk and WeCom.

DingTalk and WeCom are sent plain text, since their markdown has no documented way to escape it.
"""

import base64
import hmac
import html
import time
from typing import Any

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.messages import posting, text
from reach_base.messages.base import Envelope, Outcome, Sender, Target

SLACK_SECTION_LENGTH = 3000


def _send_to_slack(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    message = envelope.message
    title, facts = text.title_of(message), text.facts_of(message, SLACK_SECTION_LENGTH)
    sections: list[dict[str, Any]] = [
        {"type": "plain_text", "text": words, "emoji": False} for words in (title, facts) if words
    ]
    if message.link:
        # A button would need an app that answers Slack's interaction callback.
        link = f"<{html.escape(message.link, quote=False)}|{text.label_of(message)}>"
        sections.append({"type": "mrkdwn", "text": link, "verbatim": True})
    blocks = [{"type": "section", "text": section} for section in sections]
    body = {"text": title, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}
    response = posting.post(target, exact_json.dumps(body), deadline)
    answer = response.body.decode(errors="replace").strip()
    posting.raise_for_status(response, posting.quoted(target, answer))
    if answer != "ok":
        raise posting.unconfirmed(response)


# One message a second.
SLACK = Sender(_send_to_slack, gap_seconds=1, shown=lambda message: text.facts_of(message, SLACK_SECTION_LENGTH))


# The whole request may have 20 KB, and JSON's escapes can double the text.
FEISHU_FACTS_BYTES = 8000
# Malformed, wrong signature or clock, and keyword missing.
_FEISHU_PERMANENT = {"9499": Outcome.REFUSED, "19021": Outcome.LOGIN_REFUSED, "19024": Outcome.REFUSED}
_FEISHU_PAUSES = {"11232": posting.THROTTLED_SECONDS}


def feishu_signature(secret: str, timestamp: str) -> str:
    # Unlike DingTalk, Feishu makes this the key and signs nothing.
    return base64.b64encode(hmac.digest(f"{timestamp}\n{secret}".encode(), b"", "sha256")).decode()


def _send_to_feishu(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    message = envelope.message
    elements: list[dict[str, Any]] = [{"tag": "div", "text": _plain(text.facts_of(message, FEISHU_FACTS_BYTES))}]
    if message.link:
        button = {"tag": "button", "type": "primary", "text": _plain(text.label_of(message)), "url": message.link}
        elements.append({"tag": "action", "actions": [button]})
    card = {"header": {"title": _plain(text.title_of(message))}, "elements": elements}
    body = {"msg_type": "interactive", "card": card}
    if target.secret:
        timestamp = str(int(time.time()))
        body |= {"timestamp": timestamp, "sign": feishu_signature(target.secret, timestamp)}
    response = posting.post(target, exact_json.dumps(body), deadline)
    posting.raise_for_code(target, response, ("code", "msg"), _FEISHU_PERMANENT, _FEISHU_PAUSES)


def _plain(words: str) -> dict[str, str]:
    return {"tag": "plain_text", "content": words}


# 100 messages a minute.
FEISHU = Sender(_send_to_feishu, gap_seconds=0.65, shown=lambda message: text.facts_of(message, FEISHU_FACTS_BYTES))


# The whole request may have 20,000 bytes, and JSON's escapes can double the text.
DINGTALK_TEXT_BYTES = 9000
# Keyword, signature, clock or IP address refused; unknown token; too large.
_DINGTALK_PERMANENT = {"310000": Outcome.REFUSED, "400101": Outcome.LOGIN_REFUSED, "460101": Outcome.REFUSED}
# A robot that sent too much is blocked for ten minutes.
_DINGTALK_PAUSES = {"410100": 600, "130101": 600}


def _send_to_dingtalk(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    query = {}
    if target.secret:
        timestamp = str(time.time_ns() // 1_000_000)
        digest = hmac.digest(target.secret.encode(), f"{timestamp}\n{target.secret}".encode(), "sha256")
        query = {"timestamp": timestamp, "sign": base64.b64encode(digest).decode()}
    body = {"msgtype": "text", "text": {"content": text.whole_text(envelope.message, DINGTALK_TEXT_BYTES)}}
    response = posting.post(target, exact_json.dumps(body), deadline, query=query)
    posting.raise_for_code(target, response, ("errcode", "errmsg"), _DINGTALK_PERMANENT, _DINGTALK_PAUSES)


# 20 messages a minute.
DINGTALK = Sender(
    _send_to_dingtalk, gap_seconds=3.1, shown=lambda message: text.whole_text(message, DINGTALK_TEXT_BYTES)
)


WECOM_TEXT_BYTES = 2048
# Too large or invalid, and unknown key.
_WECOM_PERMANENT = {"40058": Outcome.REFUSED, "93000": Outcome.LOGIN_REFUSED}
_WECOM_PAUSES = {"45009": posting.THROTTLED_SECONDS}


def _send_to_wecom(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    body = {"msgtype": "text", "text": {"content": text.whole_text(envelope.message, WECOM_TEXT_BYTES)}}
    response = posting.post(target, exact_json.dumps(body), deadline)
    posting.raise_for_code(target, response, ("errcode", "errmsg"), _WECOM_PERMANENT, _WECOM_PAUSES)


# 20 messages a minute.
WECOM = Sender(_send_to_wecom, gap_seconds=3.1, shown=lambda message: text.whole_text(message, WECOM_TEXT_BYTES))
