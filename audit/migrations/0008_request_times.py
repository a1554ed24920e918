from typing import Any

from django.db import migrations, models
from django.db.models import F, Min

from reach_base.ids import time_in

PERIOD = 256


def find_earliest_requests(apps: Any, schema_editor: Any) -> None:
    """Entries stay as they were signed. Until now, a call's time of request is the one in its task id."""
    periods = apps.get_model("audit", "Period").objects
    periods.update(earliest_request=F("earliest"))
    calls = apps.get_model("audit", "Entry").objects.filter(kind="call", task_id__startswith="0")
    for number, task_id in list(calls.values_list(F("id") / PERIOD).annotate(Min("task_id"))):
        if requested := time_in(task_id):
            periods.filter(number=number, earliest__gt=requested).update(earliest_request=requested)


class Migration(migrations.Migration):
    dependencies = [("audit", "0007_alert_subjects")]

    operations = [
        migrations.AddField("entry", "accepted_at", models.DateTimeField(blank=True, null=True)),
        migrations.AddField("period", "earliest_request", models.DateTimeField(null=True)),
        migrations.RunPython(find_earliest_requests, migrations.RunPython.noop),
        migrations.AlterField("period", "earliest_request", models.DateTimeField()),
    ]
