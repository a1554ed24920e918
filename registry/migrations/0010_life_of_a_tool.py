import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0009_matched_masks"),
    ]

    operations = [
        migrations.CreateModel(
            name="AccessRequest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent", models.CharField(max_length=64)),
                ("purpose", models.TextField()),
                ("requested_at", models.DateTimeField(default=django.utils.timezone.now)),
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
            ],
            options={
                "ordering": ["-pk"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ProposalService",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RemoveConstraint(
            model_name="proposal",
            name="one_pending_proposal_a_name",
        ),
        migrations.AddField(
            model_name="proposal",
            name="blocked_fields",
            field=audit.fields.ExactJSONField(default=list),
        ),
        migrations.AddField(
            model_name="proposal",
            name="private",
            field=models.BooleanField(default=False),
        ),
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
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(fields=["status", "-section", "name"], name="proposal_queue"),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(fields=["name", "section"], name="proposal_name"),
        ),
        migrations.AddIndex(
            model_name="proposal",
            index=models.Index(fields=["private", "status"], name="proposal_private"),
        ),
        migrations.AddConstraint(
            model_name="proposal",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status__in", ["draft", "pending", "changes_requested"])),
                fields=("section", "name"),
                name="one_open_proposal_a_name",
            ),
        ),
        migrations.AddField(
            model_name="accessrequest",
            name="capability",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="access_requests", to="registry.capability"
            ),
        ),
        migrations.AddField(
            model_name="accessrequest",
            name="person",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="access_requests", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="proposalservice",
            name="proposal",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="service_rows",
                to="registry.proposal",
            ),
        ),
        migrations.AddConstraint(
            model_name="accessrequest",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "pending")),
                fields=("person", "capability", "agent"),
                name="one_pending_access_request",
            ),
        ),
        migrations.AddIndex(
            model_name="proposalservice",
            index=models.Index(fields=["name", "proposal"], name="proposal_service_name"),
        ),
        migrations.AddConstraint(
            model_name="proposalservice",
            constraint=models.UniqueConstraint(fields=("proposal", "name"), name="one_row_a_proposed_service"),
        ),
    ]
