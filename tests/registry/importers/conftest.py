import pytest

from tests.support.http_service import run_http_service


@pytest.fixture
def depot(store):
    with run_http_service() as service:
        yield service
