"""One subscriber's connection to a pushed feed. A call opens it, and each message leaves it as the reply of a call."""

from collections.abc import Iterable
from dataclasses import replace

from reach_base.redaction.secrets import Scrubber
from registry.adapters.base import Attempt, Feed, FeedAdapter, Reply
from registry.adapters.errors import AdapterError
from registry.snapshot import RouteEntry, Snapshot
from registry.snapshot.flows import WORKFLOW
from routing.calls.targets import Target


class Opened(Reply):
    """The reply of the call that opened a feed. It is not the service's, so there is nothing to test or shape."""


def is_feed(snapshot: Snapshot, route: RouteEntry) -> bool:
    adapter = None if route.service == WORKFLOW else snapshot.services[route.service].adapter
    return isinstance(adapter, FeedAdapter) and route.endpoint.get("feed", False)


class Listener:
    """Holds one subscription's open feed, and the message that waits to be handed to a call."""

    def __init__(self) -> None:
        self.feed: Feed | None = None
        # What has come and is waiting for its call. Nothing more is read until that call has taken it.
        self.pushed: Reply | AdapterError | None = None
        self._target: Target | None = None
        self._outdated: Target | None = None

    def routes(self, snapshot: Snapshot, allowed: Iterable[RouteEntry]) -> tuple[RouteEntry, ...]:
        """Pick the routes that are feeds. An open feed stays on its route for as long as that is allowed."""
        feeds = tuple(route for route in allowed if is_feed(snapshot, route))
        opened = self._target
        return tuple(route for route in feeds if opened and route.position == opened.route.position) or feeds

    def has_message_from(self, target: Target) -> bool:
        return self.pushed is not None and _same_source(self._target, target)

    def execute(self, target: Target, attempt: Attempt) -> Reply:
        """Answer an attempt in place of the adapter, with the waiting message or by opening the feed.

        A message that came under another definition or credential is dropped.
        """
        if not self.has_message_from(target):
            return self._open(target, attempt)
        pushed, self.pushed = self.pushed, None
        assert self.feed and pushed
        if self.feed.closed:
            self.close()
        if isinstance(pushed, AdapterError):
            pushed.message, pushed.body = self._scrub([pushed.message, pushed.body])
            raise pushed
        return replace(pushed, value=self._scrub(pushed.value))

    def listen(self) -> bool:
        """Poll the feed, and say whether a call is due: to take a message, or to open the feed again."""
        if self._target is self._outdated:
            self.close()
        if self.feed and self.pushed is None:
            try:
                self.pushed = self.feed.poll()
            except AdapterError as error:
                self.pushed = error
        return self.feed is None or self.pushed is not None

    def keep_only_for(self, targets: Iterable[Target]) -> None:
        """Have the feed closed unless it comes from one of these. `listen` closes it, as this may run beside it."""
        opened = self._target
        if not any(_same_source(opened, target) for target in targets):
            self._outdated = opened

    def close(self) -> None:
        if self.feed:
            self.feed.close()
        self.feed = self.pushed = self._target = None

    def _open(self, target: Target, attempt: Attempt) -> Opened:
        self.close()
        adapter = target.service.adapter
        assert isinstance(adapter, FeedAdapter)
        # The connection may outlive the token that opened it, and the caller's memory of that token.
        self._scrub = Scrubber(adapter.secrets_on_the_wire(attempt.login) if attempt.login else [])
        self.feed, self._target = adapter.open_feed(attempt), target
        return Opened(None)


def _same_source(opened: Target | None, target: Target) -> bool:
    def source(of: Target) -> tuple[object, ...]:
        return of.capability.meaning, of.route.position, of.service.identity, of.credential and of.credential.source

    return opened is not None and source(opened) == source(target)
