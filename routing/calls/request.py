"""What a caller asks for, whichever entrance it came by."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from reach_base.files.references import Description
from reach_base.ids import new_id
from reach_base.problems import Problem
from reach_base.schemas import Schema, object_schema
from reach_base.schemas.parts import Path
from routing.calls.errors import Refusal, bad_input
from routing.calls.feeds import Listener
from routing.results import selection

_W3C_TRACE_ID = re.compile(r"(?!0{32})[0-9a-f]{32}")
ID = {"type": "string", "minLength": 1, "maxLength": 200}
# It goes on to services in a header, so it holds nothing that a header could misread.
TRACE_ID_PATTERN = r"^[A-Za-z0-9._:/+=@-]{1,128}$"

SELECT = {
    "type": "string",
    "maxLength": selection.MAX_LENGTH,
    "description": "JMESPath, to get only part of the result: length(@), or [?state=='open'].{id: id, by: user.name}",
}

CALL_SCHEMA = object_schema(
    {
        "capability": ID | {"description": "The name of the tool to call."},
        "params": {"type": "object", "description": "Its parameters, as its input schema describes them."},
        "select": SELECT,
        "request_id": ID | {"description": "Repeating it returns the first call instead of making another."},
        "trace_id": {"type": "string", "pattern": TRACE_ID_PATTERN, "description": "Groups related calls."},
        "agent_id": ID | {"description": "If given, must be the name of the key's agent."},
        "context": object_schema(
            {
                "user_id": ID | {"description": "The end user for whom the call is made."},
                "conversation_id": ID,
                "inference_id": ID,
                "purpose": ID,
                "budget_ms": {
                    "type": "integer",
                    "minimum": 1,
                    "maximum": 10**9,
                    "description": "For all calls of the trace.",
                },
            }
        ),
        "timeout_ms": {"type": "integer", "minimum": 1, "description": "Can only shorten the tool's own."},
        "async": {
            "type": "boolean",
            "description": "Answer 202 at once, and run the call in the background.",
        },
        "callback_url": {
            "type": "string",
            "minLength": 1,
            "maxLength": 2000,
            "description": "Where to post the envelope when the call ends: an address registered for the agent.",
        },
        "dry_run": {"type": "boolean", "description": "Run every check, and send nothing."},
        "allow_duplicate": {"type": "boolean", "description": "Run a write though an identical one is guarded."},
        "only": {"enum": ["read", "write"], "description": "Refuse the call unless the tool is a read, or is not."},
    },
    "capability",
)
_validator = Schema(CALL_SCHEMA)


@dataclass(frozen=True)
class StepOf:
    """What makes a call a step of a workflow's run."""

    run_id: str
    # Which of the run's calls it is.
    key: str
    # The workflows that must still be granted when it is sent.
    within: list[str]
    # What the run was accepted with: see `routing.calls.gate.admission`.
    pinned: dict[str, Any]
    # The name and text of each sensitive value that the run has met.
    hidden: list[list[str]]
    # A model writes a plan, and could otherwise wrap a write in one to get past the duplicate guard.
    guarded: bool
    # Whether it is a plan's own step, whose caller has yet to hear how that plan ends.
    unheard: bool = False

    @property
    def task_id(self) -> str:
        """The same whoever works it out, so the primary key lets each step be made only once."""
        return self.run_id[:12] + hashlib.sha256(f"{self.run_id} {self.key}".encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Attachments:
    """What the gate has found of the file references in a request's parameters."""

    # The caller's files among them, by reference.
    files: dict[str, Description] = field(default_factory=dict)
    # What the schema and the adapters check at each place of a file: its form, with a little base64 as the content.
    for_schema: dict[Path, Any] = field(default_factory=dict)
    for_adapters: dict[Path, Any] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


@dataclass(frozen=True)
class CallRequest:
    capability: str
    params: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] = field(default_factory=dict)
    request_id: str = ""
    trace_id: str = field(default_factory=new_id)
    agent_id: str = ""
    timeout_ms: int | None = None
    background: bool = False
    callback_url: str = ""
    dry_run: bool = False
    allow_duplicate: bool = False
    only: Literal["", "read", "write"] = ""
    # It changes only what the caller is shown, so it is no part of what is approved or guarded.
    select: str = ""
    # If it came through an entrance: tells, on any thread, whether the client's connection has closed.
    client_left: Callable[[], bool] | None = None
    # Whether a model chose to make it, which cannot tell a repeat from a new call by a request id.
    from_model: bool = False
    # Whether it came through the MCP tool for reads, writes or links, each of which stands for many others.
    relayed: bool = False
    # Whether its client can time out without closing anything, so that a reply which is sent may still go unread.
    times_out_unseen: bool = False
    # The finished write that it makes again on purpose, and whose capability and parameters it takes.
    repeat_of: str = ""
    # Whether that write took effect. If it did not, its repeat is meant to happen once, like any other write.
    means_twice: bool = False
    # The parameters before `routing.calls.gate.checks` converted them, if that changed any value.
    unconverted_params: dict[str, Any] | None = None
    # Set by the gate, if the parameters refer to files.
    attachments: Attachments | None = None
    # Whether the caller chose the trace id. One made up here can have no earlier calls.
    names_trace: bool = False
    # The task for which this call stands in.
    fallback_for: str = ""
    # What that task keeps out of the history: its marked `input_schema`, and whether it `hides_reply` in part.
    primary: dict[str, Any] = field(default_factory=dict)
    # Whether a subscription makes it, and that subscription's hold on the feed if the capability is one.
    subscribed: bool = False
    listener: Listener | None = None
    step: StepOf | None = None
    # The admin who made the call in the agent's name, from the console.
    started_by: str = ""

    @classmethod
    def parse(cls, body: Any, client_left: Callable[[], bool] | None = None, **from_entrance: Any) -> "CallRequest":
        """Read a request from its JSON body. Raises a `Refusal`."""
        body = without_nulls(body)
        if isinstance(body, dict) and "context" in body:
            body["context"] = without_nulls(body["context"])
        if problems := _validator.problems(body):
            raise malformed(*problems)
        fields = {"background" if name == "async" else name: value for name, value in body.items()}
        if "select" in fields:
            fields["select"] = checked_select(fields["select"])
        return cls(**fields, names_trace="trace_id" in body, client_left=client_left, **from_entrance)

    @property
    def given_params(self) -> dict[str, Any]:
        return self.params if self.unconverted_params is None else self.unconverted_params

    @property
    def files(self) -> dict[str, Description]:
        return self.attachments.files if self.attachments else {}

    @property
    def user(self) -> str:
        return self.context.get("user_id", "")


def checked_select(expression: str | None) -> str:
    """Give the expression, or "" for none: a model that must fill in every field leaves it blank. Raises `Refusal`."""
    expression = (expression or "").strip()
    if expression and (problem := selection.syntax_problem(expression)):
        raise malformed(Problem("select", problem))
    return expression


def without_nulls(value: Any) -> Any:
    """Many clients write null for a field they leave out."""
    return {name: item for name, item in value.items() if item is not None} if isinstance(value, dict) else value


def malformed(*problems: Problem) -> Refusal:
    named = (problem if problem.field else problem.under("body") for problem in problems)
    return Refusal(400, bad_input("malformed_request", "request", "Correct the request and send it again.", named))


def w3c_trace_id(trace_id: str) -> str:
    """A trace id of another shape is hashed into W3C's, so that its calls still share one trace."""
    return trace_id if _W3C_TRACE_ID.fullmatch(trace_id) else hashlib.sha256(trace_id.encode()).hexdigest()[:32]


def trace_headers(trace_id: str, task_id: str) -> dict[str, str]:
    return {"traceparent": f"00-{w3c_trace_id(trace_id)}-{task_id[-16:]}-01", "X-Trace-Id": trace_id}
