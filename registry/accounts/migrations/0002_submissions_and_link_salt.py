from typing import Any

import django.utils.timezone
from django.db import migrations, models


def keep_unused_links(apps: Any, schema_editor: Any) -> None:
    """Until now a link was signed with the email address where the salt stands."""
    generations = apps.get_model("accounts", "Generation").objects
    for person in apps.get_model("registry", "Person").objects.exclude(email=""):
        generations.update_or_create(person=person, defaults={"link_salt": person.email})


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("name", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("answer", models.BinaryField(null=True)),
                ("updated_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
            ],
        ),
        migrations.AddField(model_name="generation", name="link_salt", field=models.TextField(default="")),
        migrations.RunPython(keep_unused_links, migrations.RunPython.noop),
    ]
