import django.db.models.deletion
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0003_personal_keys"),
    ]

    operations = [
        migrations.CreateModel(
            name="Callbacks",
            fields=[
                (
                    "agent",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="callbacks",
                        serialize=False,
                        to="registry.agent",
                    ),
                ),
                ("config", audit.fields.ExactJSONField(default=dict)),
                ("sealed_secret", models.BinaryField()),
                ("secret_set_at", models.DateTimeField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
