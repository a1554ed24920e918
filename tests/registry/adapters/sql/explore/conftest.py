from contextlib import ExitStack
from functools import cache

import pytest

from tests.support import company as companies
from tests.support.mariadb import run_mariadb


@pytest.fixture(scope="session")
def company_on(request, tmp_path_factory):
    """Gives the company's database of a kind, or its twin. Each is made once, and tests only add tables to it."""
    with ExitStack() as cleanup:
        mariadb = cache(lambda: cleanup.enter_context(run_mariadb()))
        makers = {
            "sqlite": lambda twin: companies.on_sqlite(tmp_path_factory.mktemp("company"), twin),
            "postgres": lambda twin: companies.on_postgres(request.getfixturevalue("postgres"), twin),
            "mysql": lambda twin: companies.on_mariadb(mariadb(), twin),
        }
        yield cache(lambda kind, twin=False: cleanup.enter_context(makers[kind](twin)))


@pytest.fixture(params=["sqlite", "postgres", "mysql"])
def company(request, company_on):
    return company_on(request.param)
