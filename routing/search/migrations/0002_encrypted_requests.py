from django.db import migrations

from audit.fields import EncryptedTextField
from audit.migration_operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [("search", "0001_initial"), ("audit", "0003_encrypted_text")]

    operations = [
        EncryptField("recentsearch", "text", EncryptedTextField()),
        EncryptField("suggestedexample", "text", EncryptedTextField(blank=True)),
    ]
