"""The interface of an adapter, which makes one attempt. Retries, limits, masking and history are its caller's job."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, TypeVar, final

from reach_base import event_loop, exact_json
from reach_base.deadline import Deadline
from reach_base.files.content import File, NewFile, OpenWriter
from reach_base.http.connection import ProxyLogin
from reach_base.problems import Problem

Config = Mapping[str, Any]
# A call's parameters, by name.
Params = Mapping[str, Any]

# The endpoint of a read whose parameter `uri` is one of an earlier reply's `links`. No manifest can have it.
READ_LINK: dict[str, Any] = {"read_link": True}


@dataclass(frozen=True)
class Login:
    """A decrypted credential."""

    type: str
    config: Config
    secret: str = field(default="", repr=False)
    refresh_token: str = field(default="", repr=False)
    # For mutual TLS beside another kind of credential.
    private_key: str = field(default="", repr=False)
    # What the credential's issuer gave for the secret.
    token: str = field(default="", repr=False)


@dataclass(frozen=True)
class Issuer:
    """A server that exchanges a credential's secret for a token."""

    # The secret is bound to these, as it is to the service's.
    addresses: list[str]
    # How long one request may take.
    seconds: float


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    # Its lifetime, if the issuer stated one.
    seconds: float | None = None
    refresh_token: str = field(default="", repr=False)


@dataclass(frozen=True)
class Limits:
    reply_bytes: int = 16 * 1024 * 1024
    http_connections: int = 200
    sql_connections: int = 50
    # The gateway's own folder, with its master key and store, whose files no call may touch.
    home: Path | None = None
    # For the service's `proxy`, if it has a credential for that.
    proxy_login: ProxyLogin | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Attempt:
    """One try at sending a call."""

    endpoint: Config
    params: Params
    deadline: Deadline
    read_only: bool
    login: Login | None = None
    # Set for an idempotent write, and the same on each of its attempts.
    idempotency_key: str | None = None
    trace_headers: Mapping[str, str] = field(default_factory=dict)
    # The same for all calls of one agent for one end user, and empty for a probe. Nobody outside the gateway can
    # work it out, so it may serve as a key. A rotation of the keys changes it.
    caller: str = field(default="", repr=False)
    # The capability's, which says how a caller could ask for the rest of a list.
    input_schema: Config = field(default_factory=dict, repr=False)
    # For the parameters that the adapter `streams_file`: each file, by the short base64 that marks its place in them.
    streamed: Mapping[str, File] = field(default_factory=dict)
    # Stores a reply that is a file as it comes. What the writer's `finish` gives is the reply's value.
    open_writer: OpenWriter | None = None
    # Set to poll a job at the `job_location` of the reply that started it, in place of the endpoint's request.
    job_location: str = field(default="", repr=False)

    @classmethod
    def for_probe(cls, login: Login | None, deadline: Deadline) -> "Attempt":
        """A read that belongs to no endpoint, as for a probe or for fetching a description."""
        return cls({}, {}, deadline, read_only=True, login=login)


@dataclass(frozen=True)
class More:
    """Says that the service has more of a list than a reply holds."""

    # How many items the whole list has, if the service says.
    total: int | None = None
    # The parameters to add to the same call for what follows, if the capability has such.
    next: dict[str, Any] | None = None


@dataclass(frozen=True)
class Reply:
    # JSON values only, with numbers as `int` or `Decimal`.
    value: Any
    # Says what was left out when the adapter stopped early, as at a row cap.
    truncated: str | None = None
    # Set for stored content, such as a file's. It says nothing about whether the call succeeded.
    is_content: bool = False
    # Set when a write's reply was read with a second request, so that a failure in it may be that request's own.
    redirected: bool = False
    more: More | None = None
    # Those that the caller is told, by lower-case name.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    # False if the value is known to have no labelled base64, which spares a large one the search for files.
    may_hold_files: bool = True
    # The bytes that the value was read from, if they came as a file which the caller may want to pass on.
    original: NewFile | None = field(default=None, repr=False)
    # Where a job that the request has started can be asked after, if the reply names a place at the service.
    job_location: str = field(default="", repr=False)
    # Set when the protocol itself says that the work is not done yet, as by HTTP 202.
    unfinished: bool = False
    # The URIs in the value that the service gave as links, for an adapter that `reads_links`.
    links: tuple[str, ...] = field(default=(), repr=False)

    def scrubbed_beside(self, scrub: Callable[[Any], Any]) -> "Reply":
        """Mask secrets in what comes beside the value. Parameters that hold one are dropped, as they would not work."""
        if not (self.more or self.headers or self.job_location):
            return self
        more = self.more
        if more and more.next and scrub(more.next) != more.next:
            more = More(more.total)
        return replace(self, more=more, headers=scrub(dict(self.headers)), job_location=scrub(self.job_location))


@dataclass(frozen=True)
class Target:
    """What an endpoint reaches, in a form that can be compared with another's."""

    place: str
    # None stands for a step that a parameter fills.
    steps: tuple[str | None, ...]


class AdapterSettings(ABC):
    """What can be said of a protocol's settings without a connection: their schemas, their checks and their meaning.

    Registration uses only this half of an adapter. A subclass must set the first four attributes and `addresses`.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    service_schema: ClassVar[dict[str, Any]]
    endpoint_schema: ClassVar[dict[str, Any]]
    # The credential types that it can present, each with the schema of its config.
    credential_schemas: ClassVar[dict[str, dict[str, Any]]] = {}
    # Whether any endpoint that is run as a read is kept from writing, as in a read-only transaction.
    enforces_read_only: ClassVar[bool] = False
    # Whether its replies can have a `job_location`, so that a route's `job` needs no `poll`.
    locates_jobs: ClassVar[bool] = False
    # Whether it takes the endpoint `READ_LINK`.
    reads_links: ClassVar[bool] = False
    # Set only on the stand-in for an adapter that cannot be loaded: why, and what to do.
    unavailable: ClassVar[str] = ""

    # Where a service is.

    @classmethod
    @abstractmethod
    def addresses(cls, config: Config) -> list[str]:
        """List every address that would see the credential. A stored secret is bound to this list."""

    @classmethod
    def server(cls, config: Config) -> str:
        """Identify the server, so that a safeguard on one tool also counts for other services that reach it."""
        return str(cls.addresses(config))

    @classmethod
    def base_url(cls, config: Config) -> str | None:
        """Return the service's URL if it speaks HTTP. Its owners may import descriptions from there."""
        return None

    @classmethod
    def default_slots(cls, config: Config, limits: Limits) -> int:
        """How many calls such a service runs at once, unless its `limits.running` says otherwise."""
        return limits.http_connections

    # Checks, which run after the schemas have passed.

    @classmethod
    def check_service(cls, config: Config) -> Iterable[Problem]:
        return ()

    @classmethod
    def check_probe_path(cls, path: str) -> Iterable[str]:
        """What is wrong with a health check's `path`."""
        return ["is not used by this adapter, which has a probe of its own"]

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        return ()

    @classmethod
    def check_endpoint_at(cls, config: Config, endpoint: Config) -> Iterable[Problem]:
        """Check an endpoint against its service's config."""
        return ()

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        """Say why this endpoint cannot have this action, as when a mutation is registered as a read."""
        return ()

    @classmethod
    def check_login(cls, login: Login) -> Iterable[Problem]:
        return ()

    @classmethod
    def check_login_addresses(cls, config: Config, login: Login) -> Iterable[Problem]:
        """Check a credential against its service's config: where it would be sent, and how."""
        return ()

    @classmethod
    def check_params(cls, endpoint: Config, params: Params) -> Iterable[Problem]:
        """Report a call's values that fit the input schema, but that the protocol cannot carry as data."""
        return ()

    # What only `reach apply` may set up, because it uses the gateway's own machine.

    @classmethod
    def runs_program(cls, config: Config) -> bool:
        """Whether its replies come from a program of this machine, which can read whatever the gateway can."""
        return False

    @classmethod
    def touches_host(cls, config: Config) -> bool:
        """Whether the config names files, programs or sockets of this machine."""
        return cls.runs_program(config)

    @classmethod
    def endpoint_touches_host(cls, config: Config, endpoint: Config) -> bool:
        """Whether the endpoint does, as one that chooses a program's arguments."""
        return False

    @classmethod
    def login_touches_host(cls, config: Config, login_config: Config) -> bool:
        """Whether the credential does, as one that sets a program's environment."""
        return cls.runs_program(config)

    # What an endpoint does.

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "write"

    @classmethod
    def suggested_action(cls, endpoint: Config) -> str:
        """The action that the console's form fills in, where a person sees it before saving."""
        return cls.default_action(endpoint)

    @classmethod
    def input_schema(cls, endpoint: Config, given: Config) -> Config:
        """Return the tool's input schema, which an endpoint with fixed parameters supplies if none is given."""
        return given

    @classmethod
    def form_schema(cls, endpoint: Config) -> dict[str, Any]:
        """Return the settings that the console's form offers for such an endpoint. Its others are kept as they are."""
        return cls.endpoint_schema

    @classmethod
    def open_to_queries(cls, endpoint: Config) -> Mapping[str, Any]:
        """For an endpoint that runs a caller's own queries: each table that they can read, with its columns or "*"."""
        return {}

    @classmethod
    def only_reads(cls, endpoint: Config) -> bool:
        """Whether calling it as a read is known to change nothing."""
        return cls.enforces_read_only or cls.default_action(endpoint) == "read"

    @classmethod
    def deletes(cls, endpoint: Config) -> bool:
        """Whether the protocol itself calls this a deletion, which needs approval unless that is waived."""
        return False

    @classmethod
    def params_beside_update(cls, endpoint: Config) -> frozenset[str] | None:
        """For a partial update, list the parameters that are not fields of the record.

        Only those get their defaults. None means that the endpoint is not a partial update.
        """
        return None

    @classmethod
    def file_params(cls, endpoint: Config) -> Iterable[str]:
        """List the parameters that are sent as bytes. A stored file comes in one as labelled base64."""
        return ()

    @classmethod
    def streams_file(cls, endpoint: Config, param: str) -> bool:
        """Whether a stored file in this parameter is taken from `Attempt.streamed`, and need not be in memory."""
        return False

    @classmethod
    def own_job(cls, endpoint: Config) -> dict[str, Any] | None:
        """For a protocol whose replies are jobs: the route's `job`, unless the route has one.

        With `may_end_at_once`, a first reply for which `done_when` holds is the result.
        """
        return None

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        """Say what an endpoint reaches, to warn reviewers of duplicates. In doubt, two count as the same."""
        return Target(cls.server(config), tuple(re.findall(r"\w+", exact_json.canonical(endpoint).decode().lower())))

    @classmethod
    def header_names(cls, endpoint: Config) -> list[str]:
        """List the headers that an endpoint sets. They can change who is asking, so they need a review."""
        return list(endpoint.get("headers", ()))

    # What a credential consists of.

    @classmethod
    def secret_names(cls, type_: str, login_config: Config) -> list[str]:
        """The fields of `Login` that such a credential must be given."""
        return ["secret"]

    @classmethod
    def secret_schema(cls, type_: str, name: str) -> dict[str, Any]:
        """Return a secret's `title` and `description` for a form, and a `maxLength` if it has many lines."""
        return {}

    @classmethod
    def login_schema(cls, config: Config, type_: str) -> dict[str, Any]:
        """Return the form's schema for a credential's config, which may depend on the service's."""
        return cls.credential_schemas[type_]

    @classmethod
    def issuer(cls, type_: str, login_config: Config) -> Issuer | None:
        """Name the token server, if any. The gateway then calls `fetch_token`, and sets `Login.token`."""
        return None

    @classmethod
    def login_expiry(cls, login_config: Config) -> datetime | None:
        return None

    @classmethod
    def secrets_on_the_wire(cls, login: Login) -> list[str]:
        """The forms in which the secret is sent, so that an echo of any of them is masked."""
        return [login.secret]


class Adapter(AdapterSettings):
    """Sends requests to one service, from many threads at once. A subclass must add `execute` and `probe`."""

    # When false, `execute` runs on a thread of its own and is abandoned at the deadline.
    keeps_deadline: ClassVar[bool] = False
    # When false, the gateway looks in a read's value for the usual signs that a list goes on.
    sets_more: ClassVar[bool] = False

    def __init__(self, config: Config, limits: Limits) -> None:
        self.config = config
        self.limits = limits

    @abstractmethod
    def execute(self, attempt: Attempt) -> Reply:
        """Send the request once. Raises a subclass of `AdapterError`."""

    @abstractmethod
    def probe(self, login: Login | None, deadline: Deadline, path: str | None = None) -> None:
        """Check that the service works, changing nothing. Raises a subclass of `AdapterError`."""

    def connect(self, login: Login | None, deadline: Deadline) -> None:
        """Open a connection for later calls, asking as little of the service as the protocol allows."""
        self.probe(login, deadline)

    def fetch_token(self, login: Login, deadline: Deadline) -> Token:
        """Ask the credential's issuer once. Raises `NoToken`."""
        raise NotImplementedError

    def close(self) -> None:
        """Drop idle connections. Attempts still running must be allowed to finish."""

    @final
    async def execute_async(self, attempt: Attempt) -> Reply:
        """Run whichever `execute` this adapter has: on the event loop if it is `asynchronous`, or else on a thread."""
        if coroutine := _coroutines.get(getattr(self.execute, "__func__", None)):
            return await coroutine(self, attempt)
        return await event_loop.in_thread(self.execute, attempt)


A = TypeVar("A", bound=Adapter)
# The coroutine behind each `execute` that `asynchronous` has made.
_coroutines: dict[object, Callable[[Any, Attempt], Coroutine[Any, Any, Reply]]] = {}


def asynchronous(coroutine: Callable[[A, Attempt], Coroutine[Any, Any, Reply]]) -> Callable[[A, Attempt], Reply]:
    """Decorate an `async def execute`, so that the gateway awaits it and needs no thread for it.

    To all other code it remains a blocking method, which a subclass can override and call through `super()`.
    """

    def execute(self: A, attempt: Attempt) -> Reply:
        return event_loop.run(coroutine(self, attempt))

    _coroutines[execute] = coroutine
    return execute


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
    """An adapter whose service can push messages. An endpoint asks for that with `feed: true`."""

    @abstractmethod
    def open_feed(self, attempt: Attempt) -> Feed:
        """Connect and ask for the messages, within the attempt's deadline. Raises a subclass of `AdapterError`."""
