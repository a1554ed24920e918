"""What an adapter supplies to the contract suite: a running service, and a call that ends in each way."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from decimal import Decimal

# Any reply of the other cases must fit in it.
REPLY_CAP = 64 * 1024
SECRET = "s3cr3t/9f8e+7d6c5b4a"
AWKWARD_TEXTS = [
    "Zoë 订单 🚚",
    "'; DROP TABLE orders; --",
    '"},{"admin": true}\\',
    "</value><admin a='1'/>&amp; ]]>",
    "$(echo x) `echo y` ; | > $HOME",
    "*)(uid=*",
    "../../a?b=1&c=%2F#d",
    "{value} ${value} {{value}} %s :value",
    "--help",
    "one\r\nX-Injected: two",
    "007",
]
EXACT_NUMBERS = [9007199254740995, Decimal("12345678901234567.10")]


@dataclass(frozen=True)
class Case:
    """One call."""

    endpoint: dict
    params: dict = field(default_factory=dict)
    # What `pick` must give for a success. For a refusal, words of the service's reason.
    expect: object = None
    # From the result to the part that matters. It may ignore the result and ask the service what it got.
    pick: Callable = lambda result: result
    # Left out, it is the adapter's default for the endpoint.
    action: str | None = None
    # Left out, each of `params` is required and has the type of its value.
    input_schema: dict | None = None
    # The service's whole config, if it is not the subject's.
    config: dict | None = None
    # Makes a context in which the call is made, such as one that pauses the server.
    during: Callable = nullcontext
    # For `text` and `numbers`: the values that the protocol cannot carry, which must be refused unsent.
    refuses: tuple = ()
    # For `slow` and `dropped`: the adapter knows that the work was undone, as a database does.
    undone: bool = False


@dataclass(frozen=True)
class Subject:
    config: dict
    success: Case
    # A credential as in a manifest: `type`, `config` and `secret`.
    credential: dict | None = None
    # Left out, it is `credential` with another secret.
    wrong_credential: dict | None = None
    # How many calls the service has been sent. Handshakes, logins and probes need not count.
    received: Callable | None = None
    # A config at which nothing listens.
    down: dict | None = None
    # Refused before anything is sent, by `check_params` or else by its `input_schema`.
    bad_parameter: Case | None = None
    refusal: Case | None = None
    # A write that the service takes and leaves unanswered for 30 seconds or more.
    slow: Case | None = None
    # A write that the service takes before it hangs up.
    dropped: Case | None = None
    # Its reply is over `REPLY_CAP`.
    oversized: Case | None = None
    # These two send the parameter `value`, which the suite sets, and `pick` gives it back.
    text: Case | None = None
    numbers: Case | None = None
    # Calls in which the service repeats the secret: in a result, and in an error.
    leaks: tuple = ()
