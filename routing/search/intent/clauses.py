"""What one clause of a request does, in either language."""

from dataclasses import dataclass
from enum import Enum, auto


class Act(Enum):
    # "Refund it", "can you refund it?"
    CHANGE = auto()
    # "I want to refund it". Beside a question, this may be only the reason for asking.
    WISH = auto()
    # "Has it been refunded?", "how do I refund it?"
    QUESTION = auto()
    # "Show me the order", "order status"
    LOOKUP = auto()
    # "Send me the invoice", which either a lookup or a tool that sends can serve.
    SEND_ME = auto()
    # "Do not refund it"
    PROHIBITION = auto()
    # "Don't", "never mind". It concerns another clause.
    RETRACTION = auto()
    # "It was refunded yesterday", "if I refund it"
    REPORT = auto()
    # A sentence that names a change in no form above: "it would be a mistake to refund it"
    UNCLEAR = auto()
    # Anything else, such as a greeting or a few keywords.
    OTHER = auto()


@dataclass(frozen=True)
class Clause:
    act: Act
    # The kinds of change that it names, as in `verbs.py`.
    changes: frozenset[str] = frozenset()
    # The kinds of change that it calls off, as "cancel the refund" does.
    undone: frozenset[str] = frozenset()
    # Its verb, if that is in no list.
    unknown_verb: str = ""
    # Whether it leaves its object to an earlier clause, as "refund it" does.
    refers_back: bool = False
