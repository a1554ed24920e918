import sqlite3
from contextlib import closing

import pytest

from registry.adapters.base import Login
from tests.registry.adapters.sql.support import SCHEMA, Stock


@pytest.fixture
def lite(tmp_path):
    path = tmp_path / "stock.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as direct:
        direct.executescript(SCHEMA)
        stock = Stock(f"sqlite:///{path}", None, direct)
        yield stock
        stock.adapter.close()


@pytest.fixture(scope="session")
def stock_database(postgres):
    return postgres.create_database()


@pytest.fixture
def pg(postgres, stock_database):
    with postgres.connect(stock_database) as direct:
        direct.execute(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {SCHEMA}")
        url = f"postgresql://{postgres.user}@127.0.0.1:{postgres.port}/{stock_database}"
        stock = Stock(url, Login("basic", {}, postgres.password), direct)
        yield stock
        stock.adapter.close()


@pytest.fixture(params=["lite", "pg"])
def stock(request):
    return request.getfixturevalue(request.param)
