"""Holds the gateway's records, and what it told its callers, against the bank's ledger."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.chaos.bank import CAP, IDEMPOTENT, NEED_APPROVAL, WRITES, span_of
from tests.chaos.callers import KINDS, Notes
from tests.chaos.faults import FAULTS

UNFINISHED = ("queued", "awaiting_approval", "running", "retrying")
# The bank alone spoils about one write in ten.
LEAST_SHARE = 0.5


@dataclass(frozen=True)
class Row:
    task_id: str
    request_id: str
    tool: str
    status: str


@dataclass
class Evidence:
    ledger: list
    # What the bank has each reservation set to.
    states: dict
    notes: Notes
    rows: list
    # The task id and status of each history entry of the kind `call`.
    entries: list
    # What `reach audit verify` found wrong.
    chain_fault: str
    faults: Counter


def duplicated(evidence):
    applied = Counter((line.tool, line.ref) for line in evidence.ledger if line.applied)
    for (tool, ref), count in applied.items():
        if count > evidence.notes.meant.get(ref, 1):
            yield f"{tool} {ref} was carried out {count} times"
    sent = Counter(line.span for line in evidence.ledger if not (line.throttled or line.tool in IDEMPOTENT))
    yield from (f"task ...{span} was sent {count} times" for span, count in sent.items() if count > 1)
    tasks = Counter(request_id for request_id, _ in {(told.request_id, told.task_id) for told in _accepted(evidence)})
    yield from (
        f"request {request_id} became {count} tasks" for request_id, count in tasks.items() if request_id and count > 1
    )


def unapproved(evidence):
    approved_at = {span_of(task_id): at for task_id, at in evidence.notes.approved_at.items()}
    for line in evidence.ledger:
        if line.tool in NEED_APPROVAL and line.at < approved_at.get(line.span, float("inf")):
            yield f"{line} came without approval"
        if line.amount > CAP or line.amount != evidence.notes.amounts.get(line.ref):
            yield f"{line} is not an amount that was allowed"


def unrecorded(evidence):
    recorded = {(span_of(row.task_id), row.tool) for row in evidence.rows}
    yield from (f"{line} has no call" for line in evidence.ledger if (line.span, line.tool) not in recorded)
    entries = defaultdict(list)
    for task_id, status in evidence.entries:
        entries[task_id].append(status)
    for row in evidence.rows:
        if row.status not in UNFINISHED and entries[row.task_id] != [row.status]:
            yield f"{row} has the history entries {entries[row.task_id]}"


def dropped(evidence):
    """A write that was reported as done must have been carried out itself, not answered with another's reply."""
    applied = {line.span for line in evidence.ledger if line.applied}
    for call in [*evidence.rows, *_accepted(evidence)]:
        if call.tool in WRITES and call.status == "success" and span_of(call.task_id) not in applied:
            yield f"{call} was not carried out"
    for ref, state in evidence.notes.states.items():
        if evidence.states.get(ref) != state:
            yield f"{ref} was said to be {state}, and is {evidence.states.get(ref)}"


def misreported(evidence):
    applied = {line.span for line in evidence.ledger if line.applied}
    for row in evidence.rows:
        if row.tool in WRITES and row.status not in ("unknown", "success") and span_of(row.task_id) in applied:
            yield f"{row} was carried out"
    statuses = {row.task_id: row.status for row in evidence.rows}
    requests = {row.request_id for row in evidence.rows}
    for told in evidence.notes.told:
        if told.task_id is None and told.request_id in requests:
            yield f"{told} was refused, and has a call"
        elif told.task_id and told.status not in UNFINISHED and told.status != statuses.get(told.task_id):
            yield f"{told} is recorded as {statuses.get(told.task_id)}"
        elif told.task_id and told.side_effect == "none" and span_of(told.task_id) in applied:
            yield f"{told} was carried out"


def unbalanced(evidence):
    """A run that succeeded has moved the money. One that says it changed nothing has left it where it was."""
    applied = defaultdict(set)
    for line in evidence.ledger:
        applied[line.ref] |= {line.tool} if line.applied else set()
    for told in _accepted(evidence):
        if (last := {"transfer": "credit", "settle": "pay_out"}.get(told.tool)) and told.status not in UNFINISHED:
            undone = [set(), {"debit", "refund"}] if told.side_effect == "none" else [{"debit"}]
            if applied[told.ref] not in ([{"debit", last}] if told.status == "success" else undone):
                yield f"{told} left {sorted(applied[told.ref])}"


def unfinished(evidence):
    yield from (f"{row} has not ended" for row in evidence.rows if row.status in UNFINISHED)
    lost = {told.task_id for told in _accepted(evidence)} - {row.task_id for row in evidence.rows}
    yield from (f"task {task_id} was accepted, and is gone" for task_id in lost)


def unverified(evidence):
    return filter(None, [evidence.chain_fault])


def unexpected(evidence):
    return evidence.notes.surprises


def untried(evidence):
    """A run in which nothing broke, or nothing worked, shows nothing."""
    yield from (f"{fault} never happened" for fault in FAULTS if not evidence.faults[fault])
    for kind, (good, count) in shares(evidence).items():
        if not good or good < LEAST_SHARE * count:
            yield f"only {good} of {count} errands of the kind {kind} ended as meant"


CHECKS = [
    duplicated,
    dropped,
    unapproved,
    unrecorded,
    misreported,
    unbalanced,
    unfinished,
    unverified,
    unexpected,
    untried,
]


def judge(evidence):
    """The findings of each check, by its name."""
    return {check.__name__: list(check(evidence)) for check in CHECKS}


def shares(evidence):
    counts = Counter(evidence.notes.errands)
    return {kind: (counts[kind, True], counts[kind, True] + counts[kind, False]) for kind in KINDS}


def _accepted(evidence):
    return [told for told in evidence.notes.told if told.task_id]
