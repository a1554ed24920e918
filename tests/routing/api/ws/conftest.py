import pytest

from tests.support.sockets import open_socket


@pytest.fixture
def socket(gateway, support):
    with open_socket(gateway.url, support.key) as opened:
        yield opened
