from django.db import migrations

from audit.fields import EncryptedTextField
from audit.migration_operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [("approvals", "0002_initial"), ("audit", "0003_encryption_faults_and_subjects")]

    operations = [EncryptField("vote", "reason", EncryptedTextField(blank=True))]
