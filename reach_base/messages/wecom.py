"""WeCom's group robots. Plain text is sent, since its markdown has no documented way to escape."""

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.messages import posting, text
from reach_base.messages.base import Envelope, Outcome, Sender, Target

TEXT_BYTES = 2048
# Too large or invalid, and unknown key.
_PERMANENT = {"40058": Outcome.REFUSED, "93000": Outcome.LOGIN_REFUSED}
_PAUSES = {"45009": posting.THROTTLED_SECONDS}


def send(target: Target, envelope: Envelope, deadline: Deadline) -> None:
    body = {"msgtype": "text", "text": {"content": text.whole_text(envelope.message, TEXT_BYTES)}}
    response = posting.post(target, exact_json.dumps(body), deadline)
    posting.raise_for_code(target, response, ("errcode", "errmsg"), _PERMANENT, _PAUSES)


# 20 messages a minute.
SENDER = Sender(send, gap_seconds=3.1, shown=lambda message: text.whole_text(message, TEXT_BYTES))
