import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("registry", "0004_callbacks"),
    ]

    operations = [
        migrations.CreateModel(
            name="Drafting",
            fields=[
                (
                    "capability",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="registry.capability",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ToolVector",
            fields=[
                (
                    "capability",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="registry.capability",
                    ),
                ),
                ("source", models.CharField(max_length=64)),
                ("vector", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="RecentSearch",
            fields=[
                ("entry_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                ("agent", models.TextField()),
                ("user", models.TextField(blank=True)),
                ("trace_id", models.TextField()),
                ("text", models.TextField()),
                ("candidates", audit.fields.ExactJSONField(default=list)),
                ("missed", models.BooleanField()),
                ("followed", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["missed", "at"], name="search_by_outcome"),
                    models.Index(fields=["trace_id"], name="search_by_trace"),
                ],
            },
        ),
        migrations.CreateModel(
            name="SearchTally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("via", models.CharField(max_length=10)),
                ("strategy", models.CharField(max_length=10)),
                ("verdict", models.CharField(max_length=10)),
                ("latency_bucket", models.SmallIntegerField()),
                ("searches", models.BigIntegerField(default=0)),
                ("total_ms", models.BigIntegerField(default=0)),
                ("shown_tokens", models.BigIntegerField(default=0)),
                ("whole_list_tokens", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("via", "strategy", "verdict", "latency_bucket"), name="search_tally_once"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="SuggestedExample",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("text", models.TextField(blank=True)),
                ("digest", models.CharField(max_length=64)),
                ("entry_id", models.BigIntegerField(db_index=True, null=True)),
                ("times", models.PositiveIntegerField(default=1)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "capability",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="registry.capability"
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("capability", "digest"), name="suggested_once")],
            },
        ),
    ]
