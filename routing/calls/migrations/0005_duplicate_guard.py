from typing import Any

from django.db import migrations, models


def mark_unknown_calls(apps: Any, _schema_editor: Any) -> None:
    apps.get_model("calls", "Call").objects.filter(status="unknown").update(resolvable=True)


class Migration(migrations.Migration):
    dependencies = [("calls", "0004_upstream_key")]

    operations = [
        migrations.AddField(model_name="call", name="resolvable", field=models.BooleanField(default=False)),
        migrations.AddField(model_name="call", name="took_effect_at", field=models.DateTimeField(null=True)),
        migrations.AddField(model_name="call", name="unheard", field=models.BooleanField(default=False)),
        migrations.RunPython(mark_unknown_calls),
        migrations.RemoveIndex(model_name="call", name="call_unknown"),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(condition=models.Q(("resolvable", True)), fields=["resolution"], name="call_resolvable"),
        ),
    ]
