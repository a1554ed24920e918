from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0011_proposal_services"),
    ]

    operations = [
        migrations.AddField(
            model_name="person",
            name="time_zone",
            field=models.CharField(blank=True, db_default="", default="", max_length=64, verbose_name="time zone"),
        ),
    ]
