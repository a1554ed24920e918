import pytest

from tests.support.http_service import run_http_service
from tests.support.installation import Installation, new_store


@pytest.fixture
def service():
    with run_http_service() as running:
        yield running


@pytest.fixture
def embedded(tmp_path):
    with new_store(tmp_path / "home", cluster=False) as store, Installation(store, tmp_path) as fresh:
        yield fresh


@pytest.fixture
def cluster(tmp_path):
    with new_store(tmp_path / "home", cluster=True) as store, Installation(store, tmp_path) as fresh:
        yield fresh
