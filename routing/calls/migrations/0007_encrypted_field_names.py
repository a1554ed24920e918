from django.db import migrations, models

PARTS = {"request": False, "outcome": True, "full_result": True, "progress": True}


def renamed(part: str, null: bool) -> list[migrations.operations.base.Operation]:
    column = f"sealed_{part}"
    return [
        migrations.RenameField("call", column, f"encrypted_{part}"),
        migrations.AlterField("call", f"encrypted_{part}", models.BinaryField(db_column=column, null=null)),
    ]


class Migration(migrations.Migration):
    """Renames four fields. Their columns keep their names, so the table is not touched."""

    dependencies = [("calls", "0006_given_fingerprint")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[operation for part, null in PARTS.items() for operation in renamed(part, null)]
        )
    ]
