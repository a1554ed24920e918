from typing import Any

from django.db import migrations


def list_services(apps: Any, schema_editor: Any) -> None:
    proposals, rows = (apps.get_model("registry", name) for name in ("Proposal", "ProposalService"))
    alias = schema_editor.connection.alias
    concerned = proposals.objects.using(alias).values_list("pk", "services")
    rows.objects.using(alias).bulk_create(
        [rows(proposal_id=pk, name=name) for pk, services in concerned for name in services], batch_size=400
    )


class Migration(migrations.Migration):
    # Apart from the tables, since PostgreSQL cannot alter one in the transaction that has filled it.
    dependencies = [("registry", "0010_life_of_a_tool")]

    operations = [migrations.RunPython(list_services)]
