"""Fixtures for every test. Loaded once Django is set up."""

import pytest
from django.apps import apps
from django.db import IntegrityError, OperationalError, connection

from audit.history import chain
from reach_site.store import open_store
from registry.models import Key
from registry.version import changing_registry
from routing.calls.models import Call
from tests.support import cast
from tests.support.api import Api
from tests.support.browser import browser, page  # noqa: F401
from tests.support.databases import run_postgres
from tests.support.http_service import run_http_service
from tests.support.installation import Installation, new_store
from tests.support.programs import wait_until

_KEPT = {
    "audit.DataKey",
    "auth.Permission",
    "contenttypes.ContentType",
    "registry.RegistryVersion",
    "calls.Process",
}


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def _opened_store():
    open_store()


@pytest.fixture
def store(_opened_store):
    """The tests' own store, empty."""
    yield
    # Calls that a test left running must not write into the next one's history.
    with changing_registry():
        Key.objects.all().delete()
    running = Call.objects.filter(status__in=["running", "retrying"])
    wait_until(lambda: not running.exists(), what="the test's calls to end")
    wait_until(_emptied, what="the store to be emptied")
    chain.note_end()


def _emptied():
    """The server is still at work, and deleting from every table can deadlock with any of its jobs."""
    try:
        with changing_registry(), connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                # Its ticker, sealer and followers lock these first.
                cursor.execute("LOCK TABLE schedules_schedule, audit_chainhead, audit_follower IN EXCLUSIVE MODE")
            for model in apps.get_models(include_auto_created=True):
                if model._meta.label not in _KEPT:
                    cursor.execute(f'DELETE FROM "{model._meta.db_table}"')
            chain.begin()
    except (OperationalError, IntegrityError):
        return False
    return True


@pytest.fixture(scope="session")
def _running_server(request, _opened_store, tmp_path_factory):
    with Installation(request.config.store, tmp_path_factory.mktemp("server")) as installation:
        # Or one test's refusals would be counted, not stored, because of those before it.
        installation.variables["REACH_REFUSALS_PER_MINUTE"] = "100000"
        yield installation.start()


@pytest.fixture
def gateway(_running_server, store):
    """A real server on the tests' own store. Whatever a test does, it must log no traceback or outage."""
    before = _running_server.logs()
    yield _running_server
    after = _running_server.logs()
    for fault in ("Traceback", "cannot use the database, and will"):
        assert after.count(fault) == before.count(fault), after[-6000:]


@pytest.fixture
def shop(store):
    """A loopback service, registered with the familiar cast."""
    with run_http_service() as service:
        cast.configure(**cast.shop_manifest(service.url))
        yield service


@pytest.fixture
def support(gateway, shop):
    return Api(gateway.url, cast.agent_key("support"))


@pytest.fixture
def stranger(gateway, shop):
    return Api(gateway.url, cast.agent_key("stranger"))


@pytest.fixture
def installation(tmp_path):
    """A fresh installation with a store of its own and nothing running: for commands, restarts and crashes."""
    with new_store(tmp_path / "home") as own_store, Installation(own_store, tmp_path) as fresh:
        yield fresh
