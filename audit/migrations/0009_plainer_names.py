from django.db import migrations, models


class Migration(migrations.Migration):
    """Renames a model and a field. The table and the column keep their names, so the database is not touched."""

    dependencies = [("audit", "0008_request_times")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Lane", "ChannelLease"),
                migrations.AlterModelTable("channellease", "audit_lane"),
                migrations.RenameField("delivery", "sealed_message", "encrypted_message"),
                migrations.AlterField("delivery", "encrypted_message", models.BinaryField(db_column="sealed_message")),
            ]
        )
    ]
