from django.conf import settings
from django.db import migrations, models
from django.utils import timezone

import audit.fields


class Migration(migrations.Migration):
    dependencies = [("registry", "0006_capability_edits")]

    operations = [
        migrations.CreateModel(
            name="AccessRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent", models.CharField(max_length=64)),
                ("purpose", models.TextField()),
                ("requested_at", models.DateTimeField(default=timezone.now)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "In review"),
                            ("granted", "Granted"),
                            ("declined", "Declined"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        db_index=True,
                        default="pending",
                        max_length=10,
                    ),
                ),
                ("decided_by", models.TextField(blank=True)),
                ("decided_at", models.DateTimeField(null=True)),
                ("reason", models.TextField(blank=True)),
                (
                    "capability",
                    models.ForeignKey("registry.capability", models.CASCADE, related_name="access_requests"),
                ),
                ("person", models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="access_requests")),
            ],
            options={
                "ordering": ["-pk"],
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(status="pending"),
                        fields=("person", "capability", "agent"),
                        name="one_pending_access_request",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ProposalService",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
                (
                    "proposal",
                    models.ForeignKey("registry.proposal", models.CASCADE, related_name="service_rows", db_index=False),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["name", "proposal"], name="proposal_service_name")],
                "constraints": [
                    models.UniqueConstraint(fields=("proposal", "name"), name="one_row_a_proposed_service")
                ],
            },
        ),
        migrations.CreateModel(
            name="MatchedMask",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("service", models.CharField(max_length=64)),
                ("digest", models.CharField(max_length=64)),
                ("capability", models.ForeignKey("registry.capability", models.CASCADE, related_name="+")),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("capability", "service", "digest"), name="mask_matched_once")
                ],
            },
        ),
        migrations.RemoveField("credential", "expiry_announced"),
        migrations.RemoveConstraint("proposal", "one_pending_proposal_a_name"),
        migrations.AddField(
            "person", "time_zone", models.CharField("time zone", blank=True, db_default="", default="", max_length=64)
        ),
        migrations.AddField(
            "capability", "repeat_window_sec", models.PositiveIntegerField("repeat window (s)", blank=True, null=True)
        ),
        migrations.AddField("capability", "send_defaults", models.BooleanField(default=True)),
        migrations.AddField("proposal", "blocked_fields", audit.fields.ExactJSONField(default=list)),
        migrations.AddField("proposal", "private", models.BooleanField(default=False)),
        migrations.AlterField(
            model_name="capability",
            name="state",
            field=models.CharField(
                choices=[("draft", "Draft"), ("shadow", "Shadow"), ("active", "Live"), ("disabled", "Disabled")],
                default="active",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="proposal",
            name="status",
            field=models.CharField(
                choices=[
                    ("draft", "Draft"),
                    ("pending", "In review"),
                    ("changes_requested", "Changes requested"),
                    ("published", "Published"),
                    ("declined", "Closed"),
                    ("withdrawn", "Discarded"),
                ],
                default="draft",
                max_length=20,
            ),
        ),
        migrations.AddIndex("proposal", models.Index(fields=["status", "-section", "name"], name="proposal_queue")),
        migrations.AddIndex("proposal", models.Index(fields=["name", "section"], name="proposal_name")),
        migrations.AddIndex("proposal", models.Index(fields=["private", "status"], name="proposal_private")),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status__in", ["draft", "pending", "changes_requested"])),
                fields=("section", "name"),
                name="one_open_proposal_a_name",
            ),
        ),
    ]
