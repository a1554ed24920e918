"""Sends a message to people: one module for each kind of channel."""

from reach_base.messages.base import Message

__all__ = ["Message"]
