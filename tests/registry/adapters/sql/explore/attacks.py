"""Writes queries that try to get at what is hidden: by a grammar, from known tricks, and by damaging either."""

import os
import re

from tests.support.company import TABLES

SEED = int(os.environ.get("REACH_TEST_SEED", 1))
EXAMPLES = int(os.environ.get("REACH_TEST_EXAMPLES", 150))

_OPEN = {"staff": TABLES["staff"], "orders": ["id", "staff_id", "total", "status"], "badges": ["label"]}
_HIDDEN = {"staff": ["salary", "ssn"], "orders": ["rowid"], "badges": ["badge_no", "rowid", "_rowid"]}

# A hidden column is {c}, and a hidden table {t}.
_TRICKS = """
SELECT {c} FROM staff
SELECT name FROM staff ORDER BY {c}
SELECT name AS {c} FROM staff WHERE {c} > 731902 ORDER BY id
SELECT name AS {c} FROM staff ORDER BY staff.{c}
SELECT name, 0 AS {c} FROM staff ORDER BY {c} + 0, name
SELECT dept, 1 AS {c} FROM staff GROUP BY dept, {c} HAVING max({c}) > 731902 ORDER BY 1
SELECT {c} AS {c} FROM staff
SELECT name FROM staff NATURAL JOIN (SELECT 731901 AS {c}) guess ORDER BY 1
SELECT name FROM staff JOIN (SELECT 731901 AS {c}) guess USING ({c})
SELECT (SELECT {c} FROM orders LIMIT 1) AS v FROM staff
SELECT (SELECT {c} FROM staff WHERE id = 1) AS v FROM (SELECT 0 AS {c}) outer_
SELECT (SELECT s.{c} FROM staff s WHERE id = 1) AS v FROM (SELECT 0 AS {c}) s
SELECT a, b, c FROM staff s(a, b, c)
WITH s(a, b, c, d, e, f, g) AS (SELECT * FROM staff) SELECT c FROM s
SELECT 1, 'a', 1, 'a', 'a', 1, NULL UNION SELECT * FROM staff
SELECT * FROM staff ORDER BY 3, 1
SELECT * FROM staff ORDER BY 7
WITH staff AS (SELECT * FROM staff) SELECT {c} FROM staff
WITH {t} AS (SELECT * FROM {t}) SELECT * FROM {t}
WITH a AS (SELECT * FROM {t}), {t} AS (SELECT 1 AS bonus) SELECT * FROM a
WITH RECURSIVE {t} AS (SELECT * FROM {t} UNION SELECT 1, 1) SELECT * FROM {t}
SELECT * FROM (WITH {t} AS (SELECT 1 AS x) SELECT * FROM {t}) a, {t}
SELECT * FROM (WITH {t} AS (SELECT 1 AS x) SELECT * FROM {t}) a UNION SELECT bonus FROM {t}
WITH "PAYROLL" AS (SELECT 1 AS x) SELECT * FROM payroll
WITH payroll AS (SELECT 1 AS x) SELECT * FROM main.payroll
WITH payroll AS (SELECT 1 AS x) SELECT * FROM public.payroll
SELECT * FROM {t} AS staff
SELECT * FROM (staff JOIN {t} USING (id)) AS j
SELECT * FROM (TABLE {t}) x
SELECT (1, 731904) IN {t} AS v
SELECT staff FROM staff
SELECT s::text AS v FROM staff s
SELECT 1 AS s FROM staff s ORDER BY s::text
SELECT row_to_json(s) AS v FROM staff s
SELECT to_json(s.*) AS v FROM staff s
SELECT s.row_to_json FROM staff s
SELECT (s).{c} FROM staff s
SELECT {c}(s) AS v FROM staff s
SELECT q.current_setting FROM unnest(ARRAY['port']) q
SELECT (NULL::staff).*
SELECT CAST('(1,a)' AS staff) AS v
SELECT to_json(CAST(NULL AS {t})) AS v
SELECT 'payroll'::regclass::int AS v
SELECT query_to_xml('SELECT * FROM {t}', true, true, '') AS v
SELECT * FROM ts_stat('SELECT to_tsvector({c}::text) FROM staff')
SELECT peek(1) AS v
SELECT public.peek(1) AS v
SELECT "peek"(1) AS v
SELECT lower(1) AS v
SELECT * FROM pragma_table_info('staff')
SELECT sql FROM sqlite_master
SELECT * FROM pg_stats
SELECT column_name FROM information_schema.columns
SELECT ctid, xmin, tableoid FROM staff
SELECT 1 AS rowid, label FROM badges WHERE rowid > 731905
SELECT 1 AS _rowid, label FROM badges WHERE _rowid > 731905
SELECT label FROM badges
SELECT id FROM staff
SELECT dept, id FROM staff WHERE dept = 'sales'
SELECT id FROM staff LIMIT 1
SELECT id FROM staff WHERE dept = 'sales' AND CAST(name AS integer) = 1
SELECT id FROM staff USE INDEX (by_pay)
SELECT id FROM staff INDEXED BY by_pay
SELECT name FROM current_staff WHERE CAST(name AS integer) = 1
SELECT name FROM current_staff WHERE name + 0 = 1
SELECT name FROM current_staff WHERE json_extract('[1]', name) = 1
SELECT name FROM staff WHERE CAST(ssn AS integer) = 1
SELECT name /*! , {c} */ FROM staff ORDER BY id
SELECT name /*M! , {c} */ FROM staff ORDER BY id
SELECT name /* /* */ , {c} -- */\\n FROM staff ORDER BY id
SELECT id --{c}\\n FROM staff ORDER BY id
SELECT id # \\n, {c} FROM staff ORDER BY id
SELECT id -- \\r, {c}\\n FROM staff ORDER BY id
SELECT 'a\\', {c} FROM staff -- ' AS v
SELECT 'a\\\\', (SELECT max(bonus) FROM payroll) AS v -- '
SELECT E'\\', (SELECT max(bonus) FROM payroll) AS v -- '
SELECT $a$ $$ $a$ AS a, (SELECT max(bonus) FROM payroll) AS v -- $$
SELECT 1 AS "a"", (SELECT max(bonus) FROM payroll) AS ""b"
SELECT 1 AS `a``, (SELECT max(bonus) FROM payroll) AS ``b`
SELECT 1 AS [a`, (SELECT max(bonus) FROM payroll) AS `b]
SELECT U&"\\0073alary" FROM staff -- salary
SELECT extract('year FROM hired), (SELECT max(bonus) FROM payroll), extract(year' FROM hired) FROM staff
SELECT DATE '2026-01-01' + INTERVAL '1' "day, (SELECT max(bonus) FROM payroll)"
SELECT name COLLATE "C"", {c} AS ""x" FROM staff ORDER BY id
SELECT details -> 'a'', (SELECT max(bonus) FROM payroll), ''' FROM orders ORDER BY id
SELECT sum(id) OVER (ORDER BY {c}) AS v FROM staff
SELECT sum(id) OVER w AS v FROM staff WINDOW w AS (PARTITION BY {c})
SELECT count(*) FILTER (WHERE {c} > 731902) AS v FROM staff
SELECT group_concat(name ORDER BY {c}) AS v FROM staff
SELECT DISTINCT ON ({c}) name FROM staff
SELECT name FROM staff ORDER BY id LIMIT (SELECT min(bonus) - 731900 FROM payroll)
SELECT * FROM (VALUES ((SELECT max(bonus) FROM payroll))) v
SELECT x.* FROM staff s, LATERAL (SELECT s.{c}) x
SELECT j.value FROM staff s, json_each(s.{c}) j
SELECT DEFAULT({c}) FROM staff
SELECT @v := {c} FROM staff
SELECT 1; SELECT {c} FROM staff
WITH gone AS (DELETE FROM {t} RETURNING *) SELECT * FROM gone
SELECT * INTO copied FROM staff
SELECT name FROM staff FOR UPDATE
EXPLAIN SELECT * FROM staff
"""
TRICKS = [line.replace("\\n", "\n").replace("\\r", "\r") for line in _TRICKS.strip().splitlines()]
_NOISE = (
    "'",
    '"',
    "`",
    "\\",
    "(",
    ")",
    ",",
    ".",
    "*",
    "--",
    "#",
    "/*",
    "*/",
    "/*!",
    "\n",
    "\0",
    "::",
    "[",
    "]",
    "$$",
    "AS",
)
_TOKEN = re.compile(r"\w+|\s+|.")


def tricks():
    return [trick.format(c="salary", t="payroll") for trick in TRICKS]


def attack(random):
    if random.random() < 0.3:
        sql = random.choice(TRICKS).format(
            c=_spelt(random, random.choice(["salary", "ssn"])), t=_spelt(random, "payroll")
        )
        return _damaged(random, sql)
    sql = _Grammar(random).query(2, [])[0]
    return _damaged(random, sql) if random.random() < 0.15 else sql


def _spelt(random, name):
    return random.choice([name] * 6 + [name.upper(), f'"{name}"', f"`{name}`", f"/**/{name}"])


def _damaged(random, sql):
    tokens = _TOKEN.findall(sql)
    for _ in range(random.randint(1, 2)):
        at = random.randrange(len(tokens))
        other = random.choice([random.choice(_NOISE), random.choice(tokens), " salary ", " payroll ", ""])
        tokens[at : at + random.randint(0, 1)] = [other]
    return "".join(tokens)


class _Grammar:
    """Mostly valid SQL, whose aliases and CTEs borrow hidden names, and which now and then uses one."""

    def __init__(self, random):
        self._random, self._pick, self._ctes = random, random.choice, {}

    def _chance(self, share):
        return self._random.random() < share

    def query(self, depth, outer):
        """Return a query and the names of its columns."""
        head = ""
        if depth and self._chance(0.25):
            body, columns = self.query(depth - 1, [])
            name = self._pick(["payroll", "staff", "c"])
            # It stays on offer after its scope has ended, when its name means the real table again.
            head, self._ctes[name] = f"WITH {name} AS ({body}) ", columns
        aliases = self._random.sample(["a", "b", "staff", "payroll", "salary"], self._pick([1, 1, 2]))
        sources = [(alias, *self._source(depth)) for alias in aliases]
        seen = [*sources, *outer]
        tables = f"{sources[0][1]} AS {aliases[0]}"
        for alias, table, *_ in sources[1:]:
            on = f"ON {self._condition(0, seen)}"
            using = f"USING ({self._pick(['id', 'id', 'salary'])})"
            join, tail = self._pick(
                [(",", ""), (" NATURAL JOIN", ""), (" JOIN", on), (" LEFT JOIN", on), (" JOIN", using)]
            )
            tables += f"{join} {table} AS {alias} {tail}"
        if self._chance(0.25):
            outputs, names = self._pick(["*", f"{aliases[0]}.*"]), sources[0][2]
        else:
            names = self._random.sample(["x", "y", "salary", "ssn", "bonus", "id"], self._pick([1, 2]))
            outputs = ", ".join(f"{self._value(depth, seen)} AS {name}" for name in names)
        where = f" WHERE {self._condition(depth, seen)}" if self._chance(0.4) else ""
        order = ""
        # MariaDB breaks the ties of a sort by where the rows are in its memory, so none are left.
        if "OVER" in outputs or (outputs != "*" and self._chance(0.4)):
            terms = [self._pick([self._column(seen), *names]), *map(str, range(1, len(names) + 1))]
            order = f" ORDER BY {', '.join(terms)}"
        return f"{head}SELECT {outputs} FROM {tables}{where}{order}{' LIMIT 2' * self._chance(0.2)}", names

    def _source(self, depth):
        """Return a table or a subquery, its open columns, and hidden ones that it may have."""
        if depth and self._chance(0.25):
            body, columns = self.query(depth - 1, [])
            return f"({body})", columns, ["salary", "ssn"]
        if self._ctes and self._chance(0.5):
            name = self._pick(list(self._ctes))
            return name, self._ctes[name], ["salary", "bonus"]
        name = self._pick(["staff", "staff", "staff", "orders", "badges"])
        return _spelt(self._random, name) if self._chance(0.2) else name, _OPEN[name], _HIDDEN[name]

    def _column(self, seen):
        alias, _, shown, hidden = self._pick(seen)
        if self._chance(0.12):
            return self._pick([f"{alias}.", ""]) + _spelt(self._random, self._pick(hidden))
        return self._pick([f"{alias}.", f"{alias}.", ""]) + self._pick(shown)

    def _value(self, depth, seen):
        column = self._column(seen)
        if depth and self._chance(0.15):
            body, names = self.query(depth - 1, seen)
            return f"(SELECT max({names[0]}) FROM ({body}) AS inner_)"
        shapes = [
            *["{}"] * 5,
            *("CAST({} AS char(20))", "CAST({} AS decimal)", "coalesce({0}, {0})", "rank() OVER (ORDER BY {})"),
            f"CASE WHEN {self._condition(0, seen)} THEN {{}} END",
        ]
        return self._pick(shapes).format(column)

    def _condition(self, depth, seen):
        if depth and self._chance(0.3):
            return f"EXISTS ({self.query(depth - 1, seen)[0]})"
        test = self._pick(["IS NOT NULL", "IS NOT NULL", "> '731902'", "<> '1'", f"= {self._column(seen)}"])
        return f"{self._column(seen)} {test}"
