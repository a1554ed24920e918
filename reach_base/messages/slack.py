"""Slack's incoming webhooks."""

import html
from typing import Any

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.messages import posting, text
from reach_base.messages.base import Envelope, Sender, Target

SECTION_LENGTH = 3000


def send(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    message = envelope.message
    title, facts = text.title_of(message), text.facts_of(message, SECTION_LENGTH)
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
SENDER = Sender(send, gap_seconds=1, shown=lambda message: text.facts_of(message, SECTION_LENGTH))
