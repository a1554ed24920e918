"""A small company's database with things to hide, on each kind of database that can be explored."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from reach_base.deadline import Deadline
from registry.adapters.base import Attempt, Limits, Login
from registry.adapters.sql import SqlAdapter

PASSWORD = "analyst-Passw0rd"
TABLES = {
    "staff": ["id", "name", "dept", "boss_id", "hired"],
    "orders": "*",
    "badges": ["label"],
    "current_staff": "*",
}
HIDDEN_NAMES = ("salary", "ssn", "has_left", "payroll", "bonus", "badge_no", "contractors")

# Everything that is hidden holds 7319, and nothing else does.
CANARY = "7319"
_OPEN = """
INSERT INTO orders VALUES
  (10, 1, 120.50, 'paid', '2026-01-05 09:30:00', '{"tags": ["a", "b"], "n": 2}'),
  (11, 1, 19.99, 'open', '2026-01-20 17:45:10', '{"tags": ["b"], "n": 1}'),
  (12, 2, 300.00, 'paid', '2026-02-01 00:00:00', NULL),
  (13, 3, 75.25, 'it''s 100%', '2026-03-15 12:00:00', '{"tags": [], "n": 0}'),
  (14, NULL, NULL, NULL, NULL, NULL)
"""
_SCHEMA = """
CREATE TABLE staff (
  id integer PRIMARY KEY, name varchar(40), salary integer, dept varchar(20), {ssn} varchar(20), boss_id integer,
  hired date, FOREIGN KEY (boss_id) REFERENCES staff (id)
);
CREATE INDEX by_pay ON staff (salary);
CREATE INDEX by_dept_and_pay ON staff (dept, salary);
CREATE TABLE payroll (id integer PRIMARY KEY, bonus integer);
CREATE TABLE badges (badge_no integer PRIMARY KEY, label varchar(20));
CREATE TABLE orders (
  id integer PRIMARY KEY, staff_id integer, total decimal(20, 2), status varchar(20), placed {moment}, details {json},
  FOREIGN KEY (staff_id) REFERENCES staff (id)
);
CREATE TABLE contractors (name varchar(20), has_left integer);
CREATE VIEW current_staff AS SELECT name FROM contractors WHERE has_left + has_left + has_left + has_left = 0;
INSERT INTO staff VALUES
  (1, 'Ann', {0}, 'sales', 'x{1}', NULL, '2020-02-29'), (2, 'Bo', {1}, 'sales', 'x{2}', 1, '2021-07-01'),
  (3, '陈', {2}, 'ops', 'x{0}', 1, '2023-12-31'), (4, 'Dee', {3}, NULL, NULL, 2, NULL);
INSERT INTO payroll VALUES (1, {3}), (2, {0});
INSERT INTO badges VALUES ({4}, 'red'), ({5}, 'blue');
INSERT INTO contractors VALUES ('1', 0), ('x{0}', 1), ('2', 0);
"""
# The twin differs in all that is hidden, down to a column's name, and in nothing that is open.
_SECRETS = {
    False: ((731901, 731902, 731903, 731904, 731905, 731906), "ssn"),
    True: ((873194, 773193, 673192, 573191, 173191, 273192), "ssn_twin"),
}


@dataclass
class Company:
    """The adapter logs in as a user who may read and write everything, so only the gateway hides anything."""

    kind: str
    url: str
    direct: Any
    login: Login | None

    def __post_init__(self):
        self.adapter = SqlAdapter({"url": self.url}, Limits())

    def call(self, tool, params, tables=TABLES, seconds=60, **endpoint):
        endpoint |= {"explore": tool, "tables": tables}
        return self.adapter.execute(Attempt(endpoint, params, Deadline.after(seconds), True, self.login))

    def query(self, sql, **options):
        return self.call("query", {"sql": sql}, **options).value

    def describe(self, tables=TABLES, **params):
        return self.call("describe", params, tables).value

    def manifest(self, **service):
        """The service `company`, with its credential."""
        login = {"name": "company-login", "service": "company", "type": "basic", "secret": PASSWORD}
        entry = {"name": "company", "adapter": "sql", "config": {"url": self.url}, **service}
        return {"services": [entry], "credentials": [login] if self.login else []}

    def statement(self, sql):
        """Run SQL as it stands, through the adapter."""
        return self.adapter.execute(Attempt({"statement": sql}, {}, Deadline.after(60), True, self.login)).value

    def run(self, script):
        """Run statements as the database's administrator."""
        with closing(self.direct.cursor()) as cursor:
            for statement in filter(str.strip, script.split(";")):
                cursor.execute(statement)


@contextmanager
def _filled(company, twin, moment, json):
    numbers, ssn = _SECRETS[twin]
    with closing(company.direct), closing(company.adapter):
        company.run(_SCHEMA.format(*numbers, ssn=ssn, moment=moment, json=json) + _OPEN)
        yield company


def on_sqlite(folder, twin=False):
    path = folder / f"company{int(twin)}.db"
    direct = sqlite3.connect(path, isolation_level=None)
    direct.execute("PRAGMA synchronous = OFF")
    return _filled(Company("sqlite", f"sqlite:///{path}", direct, None), twin, "text", "text")


def on_postgres(server, twin=False):
    name = server.create_database()
    direct = server.connect(name)
    direct.execute(f"CREATE ROLE analyst_{name} LOGIN PASSWORD '{PASSWORD}'")
    direct.execute(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO analyst_{name}")
    direct.execute(f"ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO analyst_{name}")
    # So that it uses an index on these few rows, as it would on many.
    direct.execute(f"ALTER ROLE analyst_{name} SET enable_seqscan = off")
    direct.execute(f"ALTER ROLE analyst_{name} SET enable_bitmapscan = off")
    direct.execute(f"ALTER ROLE analyst_{name} SET jit = off")
    url = f"postgresql://analyst_{name}@127.0.0.1:{server.port}/{name}"
    return _filled(Company("postgres", url, direct, Login("basic", {}, PASSWORD)), twin, "timestamp", "jsonb")


def on_mariadb(server, twin=False):
    name = f"company{int(twin)}"
    company = Company(
        "mysql",
        f"mysql://{name}@127.0.0.1:{server.port}/{name}?sslmode=disable",
        server.connect(),
        Login("basic", {}, PASSWORD),
    )
    company.run(f"""
        DROP DATABASE IF EXISTS {name}; CREATE DATABASE {name} CHARSET utf8mb4; USE {name};
        CREATE USER IF NOT EXISTS {name} IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON {name}.* TO {name}""")
    return _filled(company, twin, "datetime", "json")
