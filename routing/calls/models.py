"""The rows of calls, of what is left of removed ones, and of the processes that run them."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, TypedDict, cast

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models import Q
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from audit.fields import ExactJSONField
from reach_base import exact_json
from reach_base.batching import Batcher
from reach_base.encryption import DecryptionFailed
from reach_base.event_loop import BYTES_A_STEP, will_take
from reach_base.files.references import Description
from reach_base.store import statements
from reach_base.store.keyring import keyring
from registry.snapshot.flows import WORKFLOW
from routing.calls.states import UNFINISHED, Status


class StoredRequest(TypedDict, total=False):
    """What a call keeps of its request, encrypted. The keys are part of the stored format."""

    params: dict[str, Any]
    context: dict[str, Any]
    # The files that the parameters refer to, by reference.
    files: dict[str, Description]
    # The gate's decision: the grants that allowed it, its risk score, and the positions of its routes.
    reasons: list[str]
    risk: int
    routes: list[int]
    background: bool
    relayed: bool
    budget_ms: int
    # The caller's expression, and the capability's limit at which a selection is cut.
    select: str
    max_output_size: int | None
    # The capabilities that its task token allowed.
    token_covers: list[str]
    # For a held call: `reasons`, `quorum` and `expires_at`, and once it is released `approvers` and `notes`.
    approval: dict[str, Any]
    # The capability's schemas, if they mark anything as sensitive, and the sensitive values that came from elsewhere.
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    hidden: list[list[str]]
    # The parameters with which to ask after the service's job.
    job: dict[str, Any]
    # For a call that has a fallback, its parameters before conversion. For a fallback, see `CallRequest`.
    given_params: dict[str, Any]
    fallback_for: str
    primary: dict[str, Any]
    # For a console test, the unsaved definition. The key keeps the name under which it was first stored.
    trial: dict[str, Any]
    # For a workflow's step, see `StepOf`.
    within: list[str]
    # For a workflow's run: its definition and settings as they were when it was accepted.
    flow: dict[str, Any]
    pinned: dict[str, Any]
    shadow: bool
    in_trace_budget: bool


class Call(models.Model):
    """The truth about one accepted call. Change it through `routing.calls.transitions`."""

    class Resolution(models.TextChoices):
        APPLIED = "applied", _("It happened")
        NOT_APPLIED = "not_applied", _("It did not happen")

    class Wait(models.TextChoices):
        RETRY = "retry"
        JOB = "job"
        # A workflow's run waits for its steps, for an approval of one, or for an unknown one to be resolved.
        STEPS = "steps"
        VOTE = "vote"
        CHECK = "check"

    task_id = models.CharField(primary_key=True, max_length=32)
    request_id = models.TextField(blank=True)
    trace_id = models.TextField()
    # Ids and names rather than foreign keys: a call outlives its agent, key and capability.
    agent_id = models.BigIntegerField()
    agent = models.TextField()
    key_id = models.BigIntegerField()
    user = models.TextField(_("end user"), blank=True)
    capability = models.TextField()
    capability_version = models.PositiveIntegerField()
    # What the capability did, and where, when the call was accepted. It runs only while that still holds.
    definition = models.CharField(max_length=64)
    is_write = models.BooleanField()
    idempotent = models.BooleanField()
    # Whether it had to wait for approval.
    held = models.BooleanField(default=False)
    # A keyed digest of agent, user, capability and parameters.
    fingerprint = models.CharField(max_length=64)
    # The same of the parameters as they were given, if converting changed them. It outlasts an edit of a default.
    given_fingerprint = models.CharField(max_length=64, null=True)  # noqa: DJ001
    # Set while it may hold an identical write back: see `routing.calls.duplicates`.
    duplicate_guard = models.CharField(max_length=32, null=True)  # noqa: DJ001
    # When a write succeeded, or a person recorded that it had happened.
    took_effect_at = models.DateTimeField(null=True)
    # Whether a client made this write and has yet to be told how it ended: see `routing.calls.receipts`.
    unheard = models.BooleanField(default=False)
    # The Idempotency-Key that it was sent with, where that is not its task id. Only version 0.1.0 stored such calls.
    upstream_key = models.CharField(max_length=32, blank=True, default="")
    # One of the agent's registered addresses. Not encrypted, so that the end of a damaged call is announced too.
    callback_url = models.TextField(blank=True)
    encrypted_request = models.BinaryField(db_column="sealed_request")
    encrypted_outcome = models.BinaryField(db_column="sealed_outcome", null=True)
    # Set only when the result in the outcome was cut for size: `encrypt("full result", {"result": ...})`.
    encrypted_full_result = models.BinaryField(db_column="sealed_full_result", null=True)
    # For a workflow's run, how far it has got. For one of its steps, the run's task id.
    encrypted_progress = models.BinaryField(db_column="sealed_progress", null=True)
    run_id = models.CharField(max_length=32, blank=True)

    status = models.CharField(max_length=20, choices=Status)
    # Goes up with every change of state, and is what a compare-and-set compares.
    revision = models.PositiveIntegerField(default=0)
    timeout_ms = models.PositiveIntegerField()
    route = models.PositiveSmallIntegerField(default=0)
    service = models.TextField(blank=True)
    credential = models.TextField(blank=True)
    attempts = models.PositiveIntegerField(default=0)
    # The sending mark: the number of the first attempt that may have reached the service, or 0.
    sending_mark = models.PositiveIntegerField(default=0)
    # Where the time went: see `routing.calls.timeline`. It holds nothing about a person.
    timeline = ExactJSONField(default=list)
    timeline_pruned = models.BooleanField(default=False)
    # Set once a write has reached a service, even to be turned away. It then tries no other.
    pinned = models.BooleanField(default=False)
    recoveries = models.PositiveSmallIntegerField(default=0)
    # Why it last went back to the queue, not to run again before `not_before`.
    waits_for = models.CharField(max_length=5, choices=Wait, blank=True)
    not_before = models.DateTimeField(null=True)
    deferrals = models.PositiveSmallIntegerField(default=0)

    created_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    # When the sweeper steps in: the end of a running call's lease, or the time to enqueue a queued one again.
    due_at = models.DateTimeField(null=True)
    # When a call that is still waiting gives up.
    expires_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)

    # Whether it ended so that a person must look: as `unknown`, or failed with effects that stand.
    resolvable = models.BooleanField(default=False)
    resolution = models.CharField(max_length=12, choices=Resolution, blank=True)
    resolved_by = models.TextField(blank=True)
    resolved_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ("view",)
        permissions = [("resolve_call", "Can record what became of a call whose outcome is unknown")]
        constraints = [
            models.UniqueConstraint(
                fields=["agent_id", "request_id"], condition=~Q(request_id=""), name="request_id_once"
            ),
            models.UniqueConstraint(
                fields=["fingerprint", "duplicate_guard"],
                condition=Q(duplicate_guard__isnull=False),
                name="open_write_once",
            ),
        ]
        indexes = [
            models.Index(
                fields=["given_fingerprint"],
                condition=Q(given_fingerprint__isnull=False, duplicate_guard__isnull=False),
                name="call_guard_as_given",
            ),
            models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="call_due"),
            models.Index(fields=["resolution"], condition=Q(resolvable=True), name="call_resolvable"),
            models.Index(fields=["service"], condition=Q(status="queued"), name="call_queued"),
            models.Index(fields=["task_id"], condition=Q(service=WORKFLOW), name="call_run"),
            models.Index(fields=["created_at"], condition=Q(timeline_pruned=False), name="call_to_prune"),
        ]

    def __str__(self) -> str:
        return f"{self.capability} by {self.agent}"

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def needs_resolution(self) -> bool:
        return self.resolvable and not self.resolution

    @property
    def is_run(self) -> bool:
        return self.service == WORKFLOW

    @property
    def can_be_cancelled(self) -> bool:
        """Whether nothing irreversible has been sent. A run can undo what it has sent."""
        return not self.finished and (self.is_run or not self.sending_mark)

    @property
    def shown_status(self) -> str:
        """The status for its caller, to whom a call that is back in the queue is still under way."""
        return STATUS_WHILE_DEFERRED.get(self.waits_for, self.status) if self.status == Status.QUEUED else self.status

    @property
    def polling(self) -> bool:
        """Whether its request has started a job, so that all it still does is ask after that."""
        return self.waits_for == self.Wait.JOB

    @property
    def sends_write(self) -> bool:
        return self.is_write and not self.polling

    @property
    def idempotency_key(self) -> str:
        return self.upstream_key or self.task_id

    @property
    def stays_on_route(self) -> bool:
        return bool(self.sending_mark or self.pinned or self.polling)

    @property
    def next_attempt(self) -> tuple[int, int, str]:
        return self.attempts + 1, self.route, self.credential

    @property
    def marks_for_next_attempt(self) -> dict[str, int]:
        """What the row must say before the next attempt leaves."""
        mark = (self.sending_mark or self.attempts + 1) if self.is_write else 0
        return {"attempts": self.attempts + (not self.polling), "sending_mark": mark}

    @property
    def duration_ms(self) -> int | None:
        if self.started_at is None or self.finished_at is None:
            return None
        return max(0, round((self.finished_at - self.started_at).total_seconds() * 1000))

    @property
    def side_effect(self) -> str:
        """As far as is known now: `none`, `applied` or `unknown`."""
        if self.resolution:
            return "applied" if self.resolution == self.Resolution.APPLIED else "none"
        if not self.is_write:
            return "none"
        if self.status == Status.SUCCESS:
            return "applied"
        try:
            error = self.outcome.get("error")
        except DecryptionFailed:
            return "unknown"
        return error["side_effect"] if error else "unknown" if self.sending_mark else "none"

    # Not the one in `functools`: in Python 3.11 all calls would share its lock, and a large one stall the event loop.
    @cached_property
    def request(self) -> StoredRequest:
        return cast(StoredRequest, self._decrypt("request", self.encrypted_request))

    @cached_property
    def outcome(self) -> dict[str, Any]:
        """`result`, `error`, `meta` and `selected`. Until the call has finished it is empty, but for a run's `meta`."""
        return {} if self.encrypted_outcome is None else self._decrypt("outcome", self.encrypted_outcome)

    @property
    def progress(self) -> dict[str, Any]:
        return {} if self.encrypted_progress is None else self._decrypt("progress", self.encrypted_progress)

    @property
    def full_result(self) -> Any:
        encrypted = self.encrypted_full_result
        return (self.outcome if encrypted is None else self._decrypt("full result", encrypted)).get("result")

    @property
    def readable_request(self) -> StoredRequest:
        """`request`, or nothing if that cannot be decrypted: a damaged call must still end and be reported."""
        try:
            return self.request
        except DecryptionFailed:
            return {}

    def encrypt(self, part: str, value: Mapping[str, Any]) -> bytes:
        return keyring.encrypt(exact_json.dumps(value), self._binding(part))

    def _decrypt(self, part: str, encrypted: bytes | memoryview) -> dict[str, Any]:
        will_take(len(encrypted) // BYTES_A_STEP)
        return exact_json.loads(keyring.decrypt(encrypted, self._binding(part)))

    def _binding(self, part: str) -> str:
        """What an encrypted part is bound to, so that editing the row cannot turn one call or approval into another."""
        identity = [self.agent_id, self.key_id, self.user, self.capability, self.definition]
        return exact_json.dumps_text(["call", part, self.task_id, *identity, self.is_write, self.idempotent])


def steps_of(run_id: str) -> models.QuerySet[Call]:
    """The calls that are a run's steps. Their ids begin as the run's does, so the primary key finds them."""
    return Call.objects.filter(run_id=run_id, pk__range=(run_id[:12].ljust(32, "0"), run_id[:12].ljust(32, "f")))


STATUS_WHILE_DEFERRED = {
    Call.Wait.RETRY.value: Status.RETRYING.value,
    Call.Wait.VOTE.value: Status.AWAITING_APPROVAL.value,
    **dict.fromkeys((Call.Wait.JOB.value, Call.Wait.STEPS.value, Call.Wait.CHECK.value), Status.RUNNING.value),
}


class Tombstone(models.Model):
    """What is left of a write or held call that was pruned or erased: enough to refuse its request_id."""

    request_digest = models.CharField(primary_key=True, max_length=64)
    task_id = models.CharField(max_length=32)
    status = models.CharField(max_length=20, choices=Status)
    side_effect = models.CharField(max_length=10, default="unknown")
    finished_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.task_id


class Process(models.Model):
    """A running server or worker, as it last reported itself."""

    name = models.TextField(primary_key=True)
    role = models.CharField(max_length=10)
    url = models.TextField(blank=True)
    master_key_ids = ExactJSONField(default=list)
    seen_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.role} {self.name}"


def call_by_id(task_id: str) -> Call | None:
    return calls_by_id([task_id]).get(task_id)


async def load_call(task_id: str) -> Call | None:
    """`call_by_id` for the event loop. The calls that are asked for at the same time are read with one query."""
    return await _loader.ado(task_id)


def _load_calls(task_ids: list[str]) -> list[Call | None]:
    found = calls_by_id(set(task_ids))
    # Each caller gets its own, since an execution changes its call in memory.
    return [statements.changed_copy(found[task_id], {}) if task_id in found else None for task_id in task_ids]


_loader = Batcher("call loader", _load_calls)


def calls_by_id(task_ids: Collection[str]) -> dict[str, Call]:
    """Read calls with a prepared statement, which takes a fraction of the ORM's time."""
    connection, (select, names, converters) = connections[DEFAULT_DB_ALIAS], _statement()
    with connection.cursor() as cursor:
        cursor.execute(f"{select} WHERE task_id IN ({', '.join(['%s'] * len(task_ids))})", list(task_ids))
        found = [list(row) for row in cursor.fetchall()]
    for row in found:
        for index, column, convert in converters:
            row[index] = convert(row[index], column, connection)
    return {call.pk: call for call in (Call.from_db(DEFAULT_DB_ALIAS, names, row) for row in found)}


@cache
def _statement() -> tuple[str, list[str], list[tuple[int, Any, Callable[..., Any]]]]:
    connection: Any = connections[DEFAULT_DB_ALIAS]
    table, fields = Call._meta.db_table, Call._meta.concrete_fields
    converters = [
        (index, column, convert)
        for index, column in enumerate(field.get_col(table) for field in fields)
        for convert in (*connection.ops.get_db_converters(column), *column.get_db_converters(connection))
    ]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return f'SELECT {columns} FROM "{table}"', [field.attname for field in fields], converters
