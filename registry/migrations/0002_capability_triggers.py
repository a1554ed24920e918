from django.db import migrations

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="capability",
            name="triggers",
            field=audit.fields.ExactJSONField(default=list),
        ),
    ]
