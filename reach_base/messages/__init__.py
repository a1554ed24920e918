"""Sends a message to people: one module for each kind of channel."""

from reach_base.messages import dingtalk, feishu, mail, slack, webhook, wecom
from reach_base.messages.base import Message

__all__ = ["SENDERS", "Message"]

SENDERS = {
    "email": mail.SENDER,
    "slack": slack.SENDER,
    "feishu": feishu.SENDER,
    "dingtalk": dingtalk.SENDER,
    "wecom": wecom.SENDER,
    "webhook": webhook.SENDER,
}
