"""The tables of the history, the statistics and alerts."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NoReturn

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import EncryptedJSONField, EncryptedTextField, ExactJSONField, InternalModel
from reach_base.ids import time_in
from reach_base.store.keyring import (
    DataKey,  # noqa: F401
    SigningKey,
)


class Entry(models.Model):
    """One thing that happened. It names its subjects as text, so it stays readable after they are deleted."""

    class Kind(models.TextChoices):
        CALL = "call", _("Call")
        REFUSAL = "refusal", _("Refusal")
        DRY_RUN = "dry_run", _("Dry run")
        SEARCH = "search", _("Tool search")
        LATE_OUTCOME = "late_outcome", _("Late outcome")
        RESOLUTION = "resolution", _("Resolution")
        TOKEN = "token", _("Token minted")
        VOTE = "vote", _("Approval decision")
        CHANGE = "change", _("Configuration change")
        LOGIN = "login", _("Login")
        EXPORT = "export", _("Export")
        PAYLOAD = "payload", _("Payload opened")
        ERASURE = "erasure", _("Erasure")
        PRUNING = "pruning", _("Pruning")
        ALERT = "alert", _("Alert acknowledged")
        # `detail["count"]` says how many refusals it stands for.
        FLOOD = "flood", _("Counted refusals")

    # What is recorded about a call beside its outcome.
    EVENT_KINDS = (Kind.VOTE, Kind.LATE_OUTCOME, Kind.RESOLUTION)
    # Each request leaves one of these, or is counted in one.
    REQUEST_KINDS = (Kind.CALL, Kind.REFUSAL, Kind.DRY_RUN, Kind.FLOOD)

    uid = models.CharField(max_length=32)
    at = models.DateTimeField(_("time"), db_index=True)
    # When the gate accepted the call that the entry is about. Version 0.1.0 stored none: read `requested_at`.
    accepted_at = models.DateTimeField(null=True, blank=True)
    kind = models.CharField(max_length=20, choices=Kind)
    actor = models.TextField(blank=True, help_text=_("The person or command that acted, if not an agent."))
    subject = models.TextField(blank=True, help_text=_("What a configuration change was made to."))
    agent = models.TextField(blank=True)
    user = models.TextField(_("end user"), blank=True)
    capability = models.TextField(blank=True)
    capability_version = models.PositiveIntegerField(null=True, blank=True)
    service = models.TextField(blank=True)
    credential = models.TextField(blank=True)
    status = models.CharField(max_length=20, blank=True)
    code = models.TextField(_("error code"), blank=True)
    task_id = models.CharField(max_length=32, blank=True)
    request_id = models.TextField(blank=True)
    trace_id = models.TextField(blank=True)
    conversation_id = models.TextField(blank=True)
    inference_id = models.TextField(blank=True)
    duration_ms = models.BigIntegerField(_("duration (ms)"), null=True, blank=True)
    attempts = models.PositiveIntegerField(default=0)
    approvers = ExactJSONField(default=list)
    detail = ExactJSONField(default=dict, help_text=_("The decision, or the configuration before and after."))
    summary = EncryptedJSONField(default=dict, help_text=_("Parameters, result and error, redacted and shortened."))
    # The MAC covers the fields that can name a person through this digest, so they can be erased with the MAC intact.
    personal_digest = models.CharField(max_length=64)
    # Erased with those fields, after which not even the key can test a guess against the digest.
    salt = models.CharField(max_length=32, blank=True)
    # Set by an erasure: a MAC over what it left of those fields.
    erasure_mac = models.CharField(max_length=64, blank=True)
    # Where the chain ended when the entry was written. See `audit.history.entries`.
    anchor = models.CharField(max_length=64, blank=True)
    mac = models.CharField(_("MAC"), max_length=64)
    # The entry's position in the chain, which the sealer gives it. Positions start at 1 and have no gaps.
    position = models.BigIntegerField(null=True, blank=True, unique=True)
    link = models.CharField(max_length=65, blank=True)

    # Not a column: the id of the key that signed an entry which is still to be inserted.
    signing_key_id = 0
    # Not a column: whether it passed its check in `audit.history.lookup`.
    verified = False
    # Not a column: a call's entries of `EVENT_KINDS`, which `audit.history.search.results` adds.
    events: Sequence["Entry"] = ()

    class Meta:
        verbose_name = _("history entry")
        verbose_name_plural = _("history")
        default_permissions = ("view",)
        indexes = [
            models.Index(fields=["id"], condition=models.Q(position=None), name="entry_unsealed"),
            models.Index(fields=["id"], condition=models.Q(erasure_mac__gt=""), name="entry_erased"),
            models.Index(fields=["uid"], name="entry_by_uid"),
            models.Index(fields=["task_id"], name="entry_by_task"),
            models.Index(fields=["trace_id"], name="entry_by_trace"),
        ]

    def __str__(self) -> str:
        return f"{self.get_kind_display()}: {self.capability or self.subject or self.code or self.actor}"

    def save(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("Entries are written once, by audit.history.entries.record.")

    @property
    def parameters(self) -> Any:
        """The summary's parameters, without the notes on what was cut from long ones."""
        params = self.summary.get("params") if isinstance(self.summary, dict) else None
        return params["shortened"] if isinstance(params, dict) and params.keys() == {"shortened", "omitted"} else params

    @property
    def requested_at(self) -> datetime:
        """When the call that the entry is about was made. For any other entry, its own time."""
        accepted = self.accepted_at
        if not accepted and self.kind in (self.Kind.CALL, *self.EVENT_KINDS):
            accepted = time_in(self.task_id)
        # The clocks of two machines may disagree, but nothing is recorded before it was asked for.
        return min(filter(None, (accepted, self.at)), default=self.at)


class ChainHead(InternalModel):
    """The two ends of the chain, signed so that neither can be cut off unnoticed. There is one row."""

    # An anchor says nothing about another chain. Blank once the head has been lost, and then every anchor counts.
    chain_id = models.CharField(max_length=8, blank=True)
    position = models.BigIntegerField(default=0)
    link = models.CharField(max_length=65, blank=True)
    pruned_position = models.BigIntegerField(default=0)
    pruned_link = models.CharField(max_length=65, blank=True)
    mac = models.CharField(max_length=64, blank=True)

    # Not a column: the signing key that was current when `audit.history.chain` read or saved the row.
    signing_key: SigningKey


class Verification(InternalModel):
    """How far the background verification has come, and a summary of the faults that stand. There is one row."""

    checked_at = models.DateTimeField(null=True)
    # When a round of checks last reached every entry.
    completed_at = models.DateTimeField(null=True)
    # When that round had begun. A change made after this may have been missed.
    all_checked_since = models.DateTimeField(null=True)
    round_began_at = models.DateTimeField(null=True)
    newest = models.BigIntegerField(default=0)
    revisited = models.BigIntegerField(default=0)
    problem = models.TextField(blank=True)


class FoundFault(InternalModel):
    """A fault in the history. It stays until the part that it is in has been checked again."""

    class Part(models.TextChoices):
        ENDS = "ends"
        ENTRIES = "entries"
        CONFIGURED_FILE = "configured_file"
        # Checkpoints that were given to the command, and that no other check can read.
        GIVEN_FILE = "given_file"

    part = models.CharField(max_length=20, choices=Part)
    position = models.BigIntegerField(db_index=True)
    text = models.TextField(unique=True)
    entry_id = models.BigIntegerField(null=True)
    seen_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.text


class RequestedCheck(InternalModel):
    """The latest check of the whole history that someone asked for. There is one row, and any process may carry on."""

    # Always 1, so that of two requests at once the database takes one.
    id = models.SmallIntegerField(primary_key=True, default=1)
    requested_by = models.TextField()
    requested_at = models.DateTimeField()
    # Positions. The first step sets `last`.
    first = models.BigIntegerField(default=1)
    reached = models.BigIntegerField(default=0)
    last = models.BigIntegerField(null=True)
    held_until = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    failure = models.TextField(blank=True)


class Follower(InternalModel):
    """How far along the chain one reader of it has come. See `audit.history.followers`."""

    name = models.CharField(max_length=64, primary_key=True)
    position = models.BigIntegerField(default=0)


class Posting(InternalModel):
    """Which entries of one block have one term. See `audit.history.search.postings`, which also makes the ids."""

    # Removing an entry must find its rows without knowing what it said.
    block = models.IntegerField(db_index=True)
    bits = models.BigIntegerField()


class Period(InternalModel):
    """The times that a run of consecutive entries spans."""

    number = models.IntegerField(primary_key=True)
    earliest = models.DateTimeField()
    latest = models.DateTimeField()
    # A call that waited was requested well before its entry was written.
    earliest_request = models.DateTimeField()


class Outcome(models.TextChoices):
    SUCCESS = "success"
    # The service worked, and said no.
    DECLINED = "declined"
    # The service or the gateway did not work.
    ERROR = "error"
    UNKNOWN = "unknown"
    DENIED = "denied"
    # Turned away for another reason: bad parameters, an unknown name, a conflict, a limit or an emergency stop.
    REFUSED = "refused"
    # Accepted, then rejected by an approver, left undecided or cancelled.
    STOPPED = "stopped"
    SHADOWED = "shadowed"


ERRORS = (Outcome.ERROR, Outcome.UNKNOWN)
# Those that say whether a tool works. Error rates and latencies are about these alone.
ATTEMPTED = (Outcome.SUCCESS, Outcome.DECLINED, *ERRORS)
TURNED_AWAY = (Outcome.DENIED, Outcome.REFUSED)

# The upper bounds of the latency histogram. Stored rows refer to them by index, and one past the end is "slower".
LATENCY_BOUNDS_MS = (5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000)
UNTIMED = -1


class Tally(InternalModel):
    """How many alike calls ended within one span of time. Each call is counted once for every kind of span."""

    class Span(models.IntegerChoices):
        """In seconds."""

        FIVE_MINUTES = 300
        # Every time zone is a whole number of these from UTC, so they add up to anyone's hours and days.
        QUARTER_HOUR = 900
        HOUR = 3600
        DAY = 86_400
        ALL_TIME = 0

    span = models.IntegerField(choices=Span)
    start = models.DateTimeField()
    agent = models.TextField()
    capability = models.TextField()
    service = models.TextField()
    # Tells apart services that had the same name within one span. 0 if the service was gone.
    service_id = models.BigIntegerField(default=0)
    outcome = models.CharField(max_length=10, choices=Outcome)
    latency_bucket = models.SmallIntegerField()
    calls = models.BigIntegerField()
    total_ms = models.BigIntegerField()

    class Meta(InternalModel.Meta):
        constraints = [
            models.UniqueConstraint(
                fields=["span", "start", "agent", "capability", "service", "service_id", "outcome", "latency_bucket"],
                name="tally_once",
            )
        ]


class PeriodicJob(InternalModel):
    """The last period for which a job that reads the statistics was done."""

    name = models.CharField(max_length=40, primary_key=True)
    period_start = models.DateTimeField()


class Alert(models.Model):
    """Something that a person should look at."""

    class Severity(models.TextChoices):
        INFO = "info", _("Info")
        WARNING = "warning", _("Warning")
        CRITICAL = "critical", _("Critical")

    kind = models.CharField(max_length=40)
    severity = models.CharField(max_length=10, choices=Severity)
    message = models.TextField()
    task_id = models.CharField(max_length=32, blank=True, db_index=True)
    service = models.TextField(blank=True)
    # The name of the tool, agent or whatever else its kind is about. See `audit.alerts.kinds`.
    subject = models.TextField(blank=True)
    # A digest of what the alert is about, set for as long as the same one must not be raised again.
    standing = models.CharField(max_length=64, null=True, unique=True)  # noqa: DJ001
    raised_at = models.DateTimeField(_("raised"), default=timezone.now)
    seen_at = models.DateTimeField(_("last seen"), default=timezone.now)
    # An alert is closed when someone acknowledges it, or when its cause is gone.
    closed_at = models.DateTimeField(_("closed"), null=True, blank=True)
    closed_by = models.TextField(blank=True)
    acknowledged = models.BooleanField(default=False)

    class Meta:
        default_permissions = ("view", "change")
        indexes = [models.Index(fields=["severity"], condition=models.Q(closed_at=None), name="alert_open")]

    def __str__(self) -> str:
        return self.message

    @property
    def title(self) -> str:
        return self.kind.replace("_", " ").capitalize()


class Delivery(models.Model):
    """One message in the outbox, and what became of it."""

    class State(models.TextChoices):
        QUEUED = "queued", _("Waiting")
        SUCCESS = "success", _("Delivered")
        FAILED = "failed", _("Failed")
        WITHDRAWN = "withdrawn", _("Withdrawn")

    uid = models.CharField(_("message id"), max_length=32)
    channel = models.CharField(max_length=64)
    recipient = models.TextField(blank=True)
    event = models.CharField(max_length=40)
    about = models.CharField(max_length=32, blank=True, db_index=True)
    # Emptied when the delivery ends.
    encrypted_message = models.BinaryField(db_column="sealed_message")
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    attempts = models.PositiveIntegerField(default=0)
    # A receiver's refusal may quote the message.
    error = EncryptedTextField(_("last error"), blank=True)
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    due_at = models.DateTimeField(_("next attempt"), null=True)
    finished_at = models.DateTimeField(_("finished"), null=True)

    class Meta:
        verbose_name_plural = _("deliveries")
        default_permissions = ("view",)
        indexes = [models.Index(fields=["state", "channel", "due_at"], name="delivery_by_turn")]

    def __str__(self) -> str:
        return f"{self.event} to {self.channel}"


class ChannelLease(InternalModel):
    """Which process may send to a channel. `free_at` serves as the lease's end, rate limit and Retry-After."""

    channel = models.CharField(max_length=64, primary_key=True)
    free_at = models.DateTimeField()
    holder = models.CharField(max_length=32, blank=True)

    class Meta(InternalModel.Meta):
        db_table = "audit_lane"
