"""Adds the quarter hours to the statistics, and the hours that were no longer kept, from the coarser counts."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import migrations, models

FIVE_MINUTES, QUARTER_HOUR, HOUR, DAY = 300, 900, 3600, 86_400
HOURS_KEPT_FOR = timedelta(days=32)
KEY = ("agent", "capability", "service", "service_id", "outcome", "latency_bucket")
Sums = Counter[tuple[datetime, tuple[Any, ...], str]]


def add_finer_tallies(apps: Any, schema_editor: Any) -> None:
    tally = apps.get_model("audit", "Tally")
    for day in list(tally.objects.filter(span=DAY).values_list("start", flat=True).distinct()):
        stored = tally.objects.filter(start__gte=day, start__lt=day + timedelta(days=1))
        days, hours, minutes = (_read(stored.filter(span=span)) for span in (DAY, HOUR, FIVE_MINUTES))
        # Noon in UTC has the same date in nearly every zone. If the day's later hours are known, it was before those.
        unknown_hour = min([day + timedelta(hours=12), *(start - timedelta(hours=1) for start, *_ in hours)])
        hours.update(_moved(days - _moved(hours, lambda _: day), lambda _: max(day, unknown_hour)))  # noqa: B023
        quarters = _moved(minutes, lambda start: start.replace(minute=start.minute // 15 * 15))
        quarters.update(hours - _moved(minutes, lambda start: start.replace(minute=0)))
        tally.objects.bulk_create(_rows(tally, QUARTER_HOUR, quarters), batch_size=500)
        if day + timedelta(days=1) > datetime.now(UTC) - HOURS_KEPT_FOR:
            stored.filter(span=HOUR).delete()
            tally.objects.bulk_create(_rows(tally, HOUR, hours), batch_size=500)


def _read(rows: Any) -> Sums:
    """The calls and milliseconds of the rows, keyed by start, kind of call and the name of the column."""
    sums: Sums = Counter()
    for start, *key, calls, total_ms in rows.values_list("start", *KEY, "calls", "total_ms"):
        sums[start, tuple(key), "calls"], sums[start, tuple(key), "total_ms"] = calls, total_ms
    return sums


def _moved(sums: Sums, new_start: Callable[[datetime], datetime]) -> Sums:
    moved: Sums = Counter()
    for (start, key, column), value in sums.items():
        moved[new_start(start), key, column] += value
    return moved


def _rows(tally: Any, span: int, sums: Sums) -> Iterator[Any]:
    for (start, key, column), calls in sums.items():
        if column == "calls":
            names = dict(zip(KEY, key, strict=True))
            yield tally(span=span, start=start, calls=calls, total_ms=sums[start, key, "total_ms"], **names)


class Migration(migrations.Migration):
    dependencies = [("audit", "0004_replaceable_signing_key")]

    operations = [
        migrations.AlterField(
            model_name="tally",
            name="span",
            field=models.IntegerField(
                choices=[(300, "Five Minutes"), (900, "Quarter Hour"), (3600, "Hour"), (86400, "Day"), (0, "All Time")]
            ),
        ),
        migrations.RunPython(add_finer_tallies),
    ]
