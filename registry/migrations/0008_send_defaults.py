from typing import Any

from django.db import migrations, models


def leave_imported_defaults_to_the_service(apps: Any, _editor: object) -> None:
    """Also in earlier versions and waiting proposals, so that neither a rollback nor publishing starts to send them."""
    imported = apps.get_model("registry", "ImportedOperation").objects.values("capability")
    apps.get_model("registry", "Capability").objects.filter(name__in=imported).update(send_defaults=False)
    versions = apps.get_model("registry", "CapabilityVersion").objects.filter(capability__name__in=imported)
    proposals = apps.get_model("registry", "Proposal").objects.filter(
        section="capabilities", name__in=imported, status="pending", base__isnull=True, document__isnull=False
    )
    for rows in (versions, proposals):
        for pk in list(rows.values_list("pk", flat=True)):
            row = rows.get(pk=pk)
            row.document |= {"send_defaults": False}
            row.save(update_fields=["document"])


class Migration(migrations.Migration):
    dependencies = [("registry", "0007_repeat_window")]

    operations = [
        migrations.AddField(model_name="capability", name="send_defaults", field=models.BooleanField(default=True)),
        migrations.RunPython(leave_imported_defaults_to_the_service, migrations.RunPython.noop),
    ]
