import sqlite3
from contextlib import closing

import pytest

from tests.registry.adapters.sql.subjects import NOTES, query, sql_subject
from tests.registry.adapters.sql.support import ENDLESS, Relay
from tests.support.contract import Contract
from tests.support.programs import free_port
from tests.support.subjects import Case

SLOW = Case({"statement": ENDLESS + "INSERT INTO notes SELECT 'slow', count(*) FROM n"}, undone=True)


class TestPostgres(Contract):
    adapter = "sql"

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, postgres):
        name = postgres.create_database()
        with postgres.connect(name) as direct:
            direct.execute(NOTES)

        def url(port):
            return f"postgresql://{postgres.user}@127.0.0.1:{port}/{name}"

        with Relay(postgres.port) as relay:
            relay.cut_at = b"COMMIT"
            # A capability may not hold the secret, so the database has it.
            with postgres.connect(name) as direct:
                direct.execute(f"CREATE VIEW leak AS SELECT '{postgres.password}'::text AS secret")
            yield sql_subject(
                url(postgres.port),
                credential={"type": "basic", "secret": postgres.password},
                down={"url": url(free_port())},
                slow=SLOW,
                dropped=Case({"statement": "DELETE FROM notes"}, config={"url": url(relay.port)}),
                leaks=(query("(SELECT secret FROM leak)"), query("(SELECT secret::int FROM leak)")),
            )


class TestSqlite(Contract):
    adapter = "sql"
    inapplicable = {
        "failed_authentication": "A file has no login.",
        "echoed_secret": "A file has no login.",
        "sent_without_answer": "There is no connection to lose.",
        "exact_values": "It has no long decimals, and test_values shows that they are refused.",
    }

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("sqlite")
        with closing(sqlite3.connect(folder / "notes.db")) as direct:
            direct.execute(NOTES)
        return sql_subject(f"sqlite:///{folder}/notes.db", down={"url": f"sqlite:///{folder}/missing.db"}, slow=SLOW)
