import django.db.models.deletion
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0002_capability_triggers"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="key",
            name="key_has_one_holder",
        ),
        migrations.AddField(
            model_name="agent",
            name="personal_keys",
            field=audit.fields.ExactJSONField(blank=True, default=list),
        ),
        migrations.AddField(
            model_name="key",
            name="end_user",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="keys",
                to="registry.enduser",
            ),
        ),
        migrations.AddField(
            model_name="key",
            name="label",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddConstraint(
            model_name="key",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("agent__isnull", False), ("end_user__isnull", True), ("person__isnull", True)),
                    models.Q(("agent__isnull", True), ("end_user__isnull", True), ("person__isnull", False)),
                    models.Q(("agent__isnull", False), ("end_user__isnull", False), ("person__isnull", False)),
                    _connector="OR",
                ),
                name="key_is_of_one_kind",
            ),
        ),
    ]
