"""The migrations that a store has had, and those that this version knows."""

from collections.abc import Set
from functools import cache

from django.core.exceptions import ImproperlyConfigured
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model

# A set of migrations, each by its app and its name.
Schema = Set[tuple[str, str]]

# Marks a store that `reach move` has left. Among the migrations, it stops every version and goes with every copy.
MOVED = ("reach", "moved_to_postgresql")


def known() -> Schema:
    """The migrations that this version has."""
    return _loader().graph.nodes.keys()


def applied() -> Schema:
    """The migrations that the database has had."""
    return MigrationRecorder(connection).applied_migrations().keys()


def require_usable(schema: Schema, what: str = "database") -> None:
    """Refuse a store that has been moved, or that a newer version has written."""
    if MOVED in schema:
        raise ImproperlyConfigured(
            "This store was moved to PostgreSQL, and its calls must not run twice. Set DATABASE_URL, REDIS_URL and "
            "REACH_MASTER_KEYS to use the cluster, or give the cluster up and run `reach restore --in-place`."
        )
    if schema - known():
        raise ImproperlyConfigured(f"The {what} was written by a newer Agent-Reach. Install that version.")


def models_of(schema: Schema) -> dict[str, type[Model]]:
    """The models as they were after these migrations, by table."""
    return _models_of(frozenset(schema))


@cache
def _models_of(schema: frozenset[tuple[str, str]]) -> dict[str, type[Model]]:
    labels = {app for app, _ in schema}
    then = _loader().project_state(sorted(schema)).apps.get_models(include_auto_created=True)
    return {model._meta.db_table: model for model in then if model._meta.app_label in labels and not model._meta.proxy}


def migrate_to(schema: Schema) -> None:
    """Apply those of the migrations that are missing. Use within `store.changing_schema`."""

    def check_deferred(action: str, *_: object) -> None:
        # PostgreSQL alters no table while checks of its rows are still deferred.
        if action == "apply_success" and connection.vendor == "postgresql":
            connection.check_constraints()

    executor = MigrationExecutor(connection, check_deferred)
    plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
    executor.migrate([], [step for step in plan if (step[0].app_label, step[0].name) in schema])


def upgrade() -> None:
    if known() - applied():
        migrate_to(known())
        emit_post_migrate_signal(0, False, connection.alias)


@cache
def _loader() -> MigrationLoader:
    return MigrationLoader(None)
