"""Schedules and their runs.

A schedule calls with a key of its own that has no secret, so nobody can present it. Its calls, their fallbacks and a
workflow's steps are checked against that key again before they are sent. Giving the schedule a new key therefore stops
everything that has not been sent yet, except a workflow's compensations.
"""

import secrets
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import ExactJSONField
from registry.models import Agent
from registry.models.base import Named
from registry.snapshot import AgentEntry, KeyEntry
from routing.calls.models import Call
from routing.calls.states import Status
from routing.workflows.schedules.timing import Timing

# The event under which a run's outcome is sent to callbacks and channels.
EVENT = "schedule.ran"


class Schedule(Named):
    """Whatever changes a schedule or its runs holds the lock on this row, and saves only its own columns."""

    enabled = models.BooleanField(default=True)
    cron = models.CharField(max_length=200, blank=True)
    interval_sec = models.PositiveIntegerField(null=True, blank=True)
    time_zone = models.CharField(max_length=64)
    catch_up_sec = models.PositiveIntegerField()
    alert_after = models.PositiveSmallIntegerField()

    agent = models.ForeignKey(Agent, models.PROTECT, related_name="schedules")
    capability = models.CharField(max_length=64)
    params = ExactJSONField(default=dict)
    user_id = models.CharField(max_length=200, blank=True)
    purpose = models.CharField(max_length=200, blank=True)

    callback_url = models.TextField(blank=True)
    channels = ExactJSONField(default=list)
    only_changes = models.BooleanField(default=False)
    only_when = models.TextField(blank=True)

    # The rest is state, which no manifest describes.
    key_id = models.BigIntegerField(unique=True)
    paused_by = models.TextField(blank=True)
    # The first tick that has not been dealt with. None while it is paused or disabled.
    next_at = models.DateTimeField(null=True, db_index=True)
    # Set while that tick waits to be offered to the gate again.
    not_before = models.DateTimeField(null=True)
    # The latest time up to which ticks have been dealt with, by whichever host's clock.
    done_until = models.DateTimeField(null=True)
    failures = models.PositiveIntegerField(default=0)
    # A keyed digest of the last run's outcome.
    last_outcome = models.CharField(max_length=64, blank=True)

    @property
    def timing(self) -> Timing:
        return Timing(ZoneInfo(self.time_zone), self.cron, self.interval_sec)

    @property
    def context(self) -> dict[str, str]:
        return {name: value for name in ("user_id", "purpose") if (value := getattr(self, name))}

    def first_tick(self) -> datetime | None:
        """The next tick of a schedule that starts, or starts again. No earlier one is made up for, or repeated."""
        now = timezone.now()
        running = self.enabled and not self.paused_by
        return self.timing.after(max(now, self.done_until or now)) if running else None

    def withdraw_key(self) -> None:
        """Stop what has not been sent. A workflow that has begun keeps the key, so that it is not left half done."""
        calls = Call.objects.filter(pk__in=self.runs.filter(ended_at=None).values("task_id"))
        if not calls.filter(finished_at=None, encrypted_progress__isnull=False).exists():
            self.key_id = new_key_id()


class Run(models.Model):
    """What became of a tick. Its parameters and result are in its call."""

    class Omitted(models.TextChoices):
        SKIPPED = "skipped", _("Skipped")
        MISSED = "missed", _("Missed")

    schedule = models.ForeignKey(Schedule, models.CASCADE, related_name="runs")
    due_at = models.DateTimeField()
    # Who asked for it, if it was no tick.
    started_by = models.TextField(blank=True)
    # Blank if no call was accepted.
    task_id = models.CharField(max_length=32, blank=True)
    # The call's, as it was accepted and then as it ended.
    status = models.CharField(max_length=20, choices=[*Status.choices, *Omitted.choices])
    code = models.TextField(blank=True)
    # Ticks that are skipped one after another share a row.
    ticks = models.PositiveIntegerField(default=1)
    ended_at = models.DateTimeField(null=True)
    # Whether its outcome was queued for the callback and channels, and is offered to followers.
    delivered = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["schedule"], condition=Q(ended_at=None), name="one_open_run")]
        indexes = [
            models.Index(fields=["schedule", "id"], name="run_in_order"),
            models.Index(fields=["schedule", "id"], condition=Q(delivered=True), name="run_delivered"),
            models.Index(fields=["schedule", "ended_at"], name="run_to_prune"),
        ]

    def __str__(self) -> str:
        return f"run {self.pk}"


def locked(schedule_id: int) -> Schedule | None:
    """The row as it is now, held until the transaction ends. None if it was deleted."""
    return Schedule.objects.select_for_update().filter(pk=schedule_id).first()


def new_key_id() -> int:
    """An id that is negative, so that it is no real key's, and random, so that an old one does not come back."""
    return -1 - secrets.randbits(40)


def schedule_keys(agents: dict[int, AgentEntry]) -> Iterator[KeyEntry]:
    """The key of every schedule, for the snapshot."""
    for key_id, agent_id in Schedule.objects.values_list("key_id", "agent_id"):
        if agent_id in agents:
            yield KeyEntry(key_id, f"schedule {key_id}", agents[agent_id], None)
