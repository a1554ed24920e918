"""When a schedule's ticks fall. Every moment that goes in is aware, and every one that comes out is in UTC."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

# A Monday at midnight, so that an interval of an hour starts on the hour, and one of a week on a Monday.
ORIGIN = datetime(2024, 1, 1)  # noqa: DTZ001
_MINUTE = timedelta(minutes=1)


def cron_problem(expression: str) -> str | None:
    if len(expression.split()) != 5:
        return "must have five fields: minute, hour, day of month, month and day of week, as in '0 9 * * MON-FRI'"
    try:
        next(CronSim(expression, ORIGIN))
    except CronSimError as error:
        return f"has a {str(error).lower()}"
    except StopIteration:
        return "matches no date"
    return None


@dataclass(frozen=True)
class Timing:
    zone: ZoneInfo
    cron: str = ""
    interval_sec: int | None = None

    def after(self, moment: datetime) -> datetime:
        """The first tick that is later than the moment."""
        moment = moment.astimezone(UTC)
        if not self.interval_sec:
            return self._cron_after(moment)
        interval = timedelta(seconds=self.interval_sec)
        return moment + interval - (moment - ORIGIN.replace(tzinfo=self.zone)) % interval

    def ticks(self, after: datetime) -> Iterator[datetime]:
        while True:
            yield (after := self.after(after))

    def latest(self, since: datetime, until: datetime) -> datetime | None:
        """The last tick between the two, both included."""
        if self.interval_sec:
            since = max(since, until - timedelta(seconds=self.interval_sec))
        found, ticks = None, self.ticks(since - timedelta(microseconds=1))
        while (tick := next(ticks)) <= until:
            found = tick
        return found

    def _cron_after(self, moment: datetime) -> datetime:
        """The next cron tick. The library gets only wall times, as its zones go wrong on half-hour clock changes."""
        local = moment.astimezone(self.zone).replace(tzinfo=None)
        first, second = self._readings(local)
        coming: list[datetime] = []
        # In an hour that repeats, wall times that are behind us will come again.
        for wall in CronSim(self.cron, local - (second - first)):
            moments = self._moments_of(wall)
            coming += [each for each in moments if each > moment]
            if moments and moments[0] > moment:
                return min(coming)
        raise ValueError(f"'{self.cron}' has no further tick in {self.zone}")

    def _moments_of(self, wall: datetime) -> list[datetime]:
        """The moments at which a wall time ticks.

        As in Debian's cron, a fixed time of day runs once however the clocks change, and any other follows them.
        """
        first, second = self._readings(wall)
        if any(field.startswith("*") for field in self.cron.split()[:2]):
            return sorted({first, second}) if first <= second else []
        while first > second:
            first, second = self._readings(wall := wall + _MINUTE)
        return [first]

    def _readings(self, wall: datetime) -> tuple[datetime, datetime]:
        """The two moments that a wall time can mean: equal as a rule, in order if it repeats, reversed if skipped."""
        first, second = (wall.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        return first, second
