"""Migration steps that need the store's keys. Released migrations use these, so their effect must not change."""

import logging
from typing import Any

from django.db import DatabaseError, migrations, transaction

from reach_base.store.keyring import Keyring

logger = logging.getLogger(__name__)

_BATCH = 2000


class EncryptField(migrations.AlterField):
    """Turns a text column into an `EncryptedField`, and encrypts what it holds.

    The bytes are encrypted as they are, unparsed and unchecked. So a MAC over the value holds afterwards exactly if
    it did before, and a row that had been tampered with stays as it was found.
    """

    reversible = False

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        model, connection = to_state.apps.get_model(app_label, self.model_name), schema_editor.connection
        if not model.objects.exists():
            return
        keys = Keyring()
        keys.load_encryption_keys(to_state.apps.get_model("audit", "DataKey").objects.all())
        field = model._meta.get_field(self.name)
        table, column, pk = map(schema_editor.quote_name, (model._meta.db_table, field.column, model._meta.pk.column))
        as_bytes = f"CAST({column} AS BLOB)" if connection.vendor == "sqlite" else f"convert_to({column}, 'UTF8')"
        select = f"SELECT {pk}, {as_bytes} FROM {table} WHERE {pk} > %s ORDER BY {pk} LIMIT {_BATCH}"
        last_id = -(2**63)
        with connection.cursor() as cursor:
            while batch := cursor.execute(select, [last_id]).fetchall():
                changes = [(field.encrypted(bytes(text), keys), row_id) for row_id, text in batch if text]
                cursor.executemany(f"UPDATE {table} SET {column} = %s WHERE {pk} = %s", changes)
                last_id = batch[-1][0]


def vacuum_after_upgrade(apps: Any, schema_editor: Any) -> None:
    """Rewrite the database's files once the upgrade has committed, since their free space still holds the old text."""
    connection = schema_editor.connection
    statements = ["VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"] if connection.vendor == "sqlite" else ["VACUUM FULL"]

    def vacuum() -> None:
        try:
            with connection.cursor() as cursor:
                for statement in statements:
                    cursor.execute(statement)
        except DatabaseError as error:
            message = "The upgrade is done, but old text may remain in the database's files until you run %s: %s"
            logger.warning(message, statements[0], error)

    if apps.get_model("audit", "DataKey").objects.exists():
        transaction.on_commit(vacuum, using=connection.alias)
