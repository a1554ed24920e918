"""Sends a message to people by email, group chat or webhook."""

from reach_base.messages import chat, mail, webhook
from reach_base.messages.base import Message

__all__ = ["SENDERS", "Message"]

SENDERS = {
    "email": mail.SENDER,
    "slack": chat.SLACK,
    "feishu": chat.FEISHU,
    "dingtalk": chat.DINGTALK,
    "wecom": chat.WECOM,
    "webhook": webhook.SENDER,
}
