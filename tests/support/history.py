"""Writing history, and changing it as someone with only the database could."""

from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

from django.apps import apps
from django.db import connection, transaction
from django.utils import timezone

from audit.history import entries, followers, sealing, verification
from audit.models import Entry, RequestedCheck
from tests.support.programs import wait_until

_COPIED = ", ".join(f'"{field.column}"' for field in Entry._meta.fields if field.name not in ("id", "position", "link"))


def write(count, seal=True, **fields):
    with transaction.atomic():
        for _ in range(count):
            entries.record(Entry.Kind.CALL, **{"agent": "support", "summary": {"params": {"amount": 25}}} | fields)
    if seal:
        sealing.seal()


def tamper(*statements):
    with transaction.atomic(), connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def finish_requested_check():
    """A running server may take some of the turns."""

    def is_finished():
        verification.continue_requested_check()
        return RequestedCheck.objects.get().finished_at

    wait_until(is_finished, what="the requested check to end")


def copy_of(position):
    return (
        f"INSERT INTO audit_entry ({_COPIED}, link) SELECT {_COPIED}, '' FROM audit_entry WHERE position = {position}"
    )


@contextmanager
def days_later(days):
    """In this process only."""
    followers.catch_up()
    real = timezone.now
    with mock.patch.object(timezone, "now", lambda: real() + timedelta(days=days)):
        yield


def stored_in_clear():
    """What the database shows, and what readers of the history and the console see without opening a payload."""
    columns = [(model, field) for model in apps.get_models() for field in model._meta.fields]
    encrypted = [(model, field.name) for model, field in columns if type(field).__name__.startswith("Encrypted")]
    return " ".join([database_dump(), *(str(list(model.objects.values_list(name))) for model, name in encrypted)])


def database_dump():
    """Everything in the database, as text."""
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names()
        return " ".join(str(cursor.execute(f'SELECT * FROM "{table}"').fetchall()) for table in tables)
