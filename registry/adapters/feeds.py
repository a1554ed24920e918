"""The interface of an adapter whose service pushes messages over a connection that stays open."""

from abc import ABC, abstractmethod

from registry.adapters.base import Adapter, Attempt, Config, Reply


class Feed(ABC):
    """An open stream of messages, used by one thread at a time. It reads only when polled, which gives backpressure."""

    closed = False

    @abstractmethod
    def fileno(self) -> int:
        """Return a descriptor that becomes readable when `poll` may have more."""

    @abstractmethod
    def poll(self) -> Reply | None:
        """The next message, if it has come. Raises a subclass of `AdapterError`.

        Call it every few seconds even while nothing comes, so that a dead connection is noticed.
        """

    @abstractmethod
    def close(self) -> None: ...


class FeedAdapter(Adapter):
    keeps_deadline = True

    @classmethod
    @abstractmethod
    def is_feed(cls, endpoint: Config) -> bool: ...

    @abstractmethod
    def open_feed(self, attempt: Attempt) -> Feed:
        """Connect and ask for the messages, within the attempt's deadline. Raises a subclass of `AdapterError`."""
