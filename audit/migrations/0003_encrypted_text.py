from django.db import migrations

from audit.fields import EncryptedJSONField, EncryptedTextField
from audit.migration_operations import EncryptField, vacuum_after_upgrade


class Migration(migrations.Migration):
    dependencies = [("audit", "0002_tool_searches")]

    operations = [
        EncryptField(
            "entry",
            "summary",
            EncryptedJSONField(default=dict, help_text="Parameters, result and error, redacted and shortened."),
        ),
        EncryptField("delivery", "error", EncryptedTextField(blank=True, verbose_name="last error")),
        migrations.RunPython(vacuum_after_upgrade),
    ]
