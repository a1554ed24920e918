from typing import Any

from django.db import migrations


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


def list_services(apps: Any, schema_editor: Any) -> None:
    proposals, rows = (apps.get_model("registry", name) for name in ("Proposal", "ProposalService"))
    alias = schema_editor.connection.alias
    concerned = proposals.objects.using(alias).values_list("pk", "services")
    rows.objects.using(alias).bulk_create(
        [rows(proposal_id=pk, name=name) for pk, services in concerned for name in services], batch_size=400
    )


class Migration(migrations.Migration):
    # Apart from the tables, since PostgreSQL cannot alter one in the transaction that has filled it.
    dependencies = [("registry", "0007_life_of_a_tool")]

    operations = [migrations.RunPython(leave_imported_defaults_to_the_service), migrations.RunPython(list_services)]
