from typing import Any

from django.db import migrations, models
from django.utils import timezone


def find_faults_again(apps: Any, schema_editor: Any) -> None:
    """Only the first fault used to be kept, as text. A full check names them all."""
    if apps.get_model("audit", "Verification").objects.exclude(problem="").update(completed_at=None):
        apps.get_model("audit", "RequestedCheck").objects.create(
            requested_by="the upgrade", requested_at=timezone.now()
        )


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0005_quarter_hours"),
    ]

    operations = [
        migrations.CreateModel(
            name="FoundFault",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "part",
                    models.CharField(
                        choices=[
                            ("ends", "Ends"),
                            ("entries", "Entries"),
                            ("configured_file", "Configured File"),
                            ("given_file", "Given File"),
                        ],
                        max_length=20,
                    ),
                ),
                ("position", models.BigIntegerField(db_index=True)),
                ("text", models.TextField(unique=True)),
                ("entry_id", models.BigIntegerField(null=True)),
                ("seen_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="RequestedCheck",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("requested_by", models.TextField()),
                ("requested_at", models.DateTimeField()),
                ("first", models.BigIntegerField(default=1)),
                ("reached", models.BigIntegerField(default=0)),
                ("last", models.BigIntegerField(null=True)),
                ("held_until", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("failure", models.TextField(blank=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="verification",
            name="all_checked_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="verification",
            name="round_began_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.RunPython(find_faults_again, migrations.RunPython.noop),
    ]
