import pytest


@pytest.fixture
def mcp(gateway, support):
    from tests.support.mcp import Mcp

    return Mcp(gateway.url, support.key)
