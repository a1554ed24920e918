"""The statistics' tables, and the outcomes and latency buckets by which calls are counted."""

from django.db import models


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


class Tally(models.Model):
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

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(
                fields=["span", "start", "agent", "capability", "service", "service_id", "outcome", "latency_bucket"],
                name="tally_once",
            )
        ]

    def __str__(self) -> str:
        return f"{self.calls} {self.outcome} {self.capability}"


class PeriodicJob(models.Model):
    """The last period for which a job that reads the statistics was done."""

    name = models.CharField(max_length=40, primary_key=True)
    period_start = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
