from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("calls", "0005_duplicate_guard"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="given_fingerprint",
            field=models.CharField(max_length=64, null=True),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("duplicate_guard__isnull", False), ("given_fingerprint__isnull", False)),
                fields=["given_fingerprint"],
                name="call_guard_as_given",
            ),
        ),
    ]
