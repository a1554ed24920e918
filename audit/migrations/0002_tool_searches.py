from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="entry",
            name="kind",
            field=models.CharField(
                choices=[
                    ("call", "Call"),
                    ("refusal", "Refusal"),
                    ("dry_run", "Dry run"),
                    ("search", "Tool search"),
                    ("late_outcome", "Late outcome"),
                    ("resolution", "Resolution"),
                    ("token", "Token minted"),
                    ("vote", "Approval decision"),
                    ("change", "Configuration change"),
                    ("login", "Login"),
                    ("export", "Export"),
                    ("payload", "Payload opened"),
                    ("erasure", "Erasure"),
                    ("pruning", "Pruning"),
                    ("alert", "Alert acknowledged"),
                    ("flood", "Counted refusals"),
                ],
                max_length=20,
            ),
        ),
    ]
