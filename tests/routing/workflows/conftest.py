import pytest


@pytest.fixture
def shop(shop):
    from tests.support.flows import stock_shop

    stock_shop(shop)
    return shop
