"""Sets Django up on a throwaway store, which the tests share with a real server.

With REACH_TEST_CLUSTER set, that store is PostgreSQL and Redis, and every call goes to a worker.
"""

import gc
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import django
import pytest
from hypothesis import settings

from tests.support.installation import STORE_VARIABLES, new_store, quick_starts

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    for name in [name for name in os.environ if name.startswith(STORE_VARIABLES) and "_TEST_" not in name]:
        del os.environ[name]
    home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="reach-test-")))
    try:
        store = cleanup.enter_context(new_store(home))
    except pytest.skip.Exception as skip:
        pytest.exit(f"Skipped the cluster tests: {skip.msg}", returncode=int(_skips_fail()))
    if config.getoption("numprocesses", 0):
        cleanup.close()  # This process only hands tests out, and each of the others makes a store of its own.
        return
    os.environ.update(store.variables, DJANGO_SETTINGS_MODULE="reach_site.settings")
    # Playwright runs an event loop on the test's thread, which Django would take for async code.
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"
    django.setup()
    config.pluginmanager.import_plugin("tests.support.fixtures")
    config.pluginmanager.import_plugin("tests.support.approval_fixtures")
    config.pluginmanager.import_plugin("tests.support.call_fixtures")
    config.pluginmanager.import_plugin("tests.support.teams")
    config.store = store
    cleanup.enter_context(quick_starts())


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lives as long as the process, so the collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if _skips_fail() and reporter.stats.get("skipped"):
        reporter.write_line("\nREACH_TEST_NO_SKIPS is set, and tests were skipped.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _skips_fail():
    return bool(os.environ.get("REACH_TEST_NO_SKIPS"))
