from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("registry", "0005_workflows")]

    operations = [
        migrations.AddField(
            model_name="registryversion",
            name="capability_edits",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
    ]
