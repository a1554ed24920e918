"""How an exchange can fail. No message quotes the request or the reply, as either may hold a secret."""


class TransportError(Exception):
    def __init__(
        self, message: str, *, timed_out: bool = False, permanent: bool = False, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.timed_out = timed_out
        # Repeating cannot help until someone changes the set-up.
        self.permanent = permanent
        # Known when the failure came after the reply's first line.
        self.status = status


class RequestNotSent(TransportError):
    """No byte of the request left."""


class ReplyMissing(TransportError):
    """The request left, or may have, and no complete reply came back."""


class ReplyUnreadable(TransportError):
    """A reply came, and its body cannot be taken in."""


class ReplyTooLarge(ReplyUnreadable):
    """The body is over the limit once decompressed."""
