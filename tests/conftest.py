import pytest

from tests.support.databases import run_postgres


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        yield server
