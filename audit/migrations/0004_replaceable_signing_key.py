from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("audit", "0003_encrypted_text")]

    operations = [
        migrations.AddField("datakey", "last_position", models.BigIntegerField(null=True)),
        migrations.AddIndex(
            "entry", models.Index(condition=models.Q(("erasure_mac__gt", "")), fields=["id"], name="entry_erased")
        ),
    ]
