"""What the contract suite asks of any database. Each has a table `notes (note, qty)` whose qty may not be negative."""

from tests.support.subjects import REPLY_CAP, Case, Subject


def query(expression, params=None, **more):
    endpoint = {"statement": f"SELECT {expression} AS v"}
    return Case(endpoint, params or {}, pick=lambda rows: rows[0]["v"], action="read", **more)


def sql_subject(url, **cases):
    write = {"statement": "INSERT INTO notes VALUES (:note, :qty)"}
    stored = {"statement": "INSERT INTO notes VALUES (:value, 1) RETURNING note AS v"}
    shared = {
        "success": Case(write, {"note": "a", "qty": 1}, {"rows_affected": 1}),
        "bad_parameter": Case({"statement": "SELECT 1 WHERE 1 IN :ids"}, {"ids": [[1]]}),
        "refusal": Case(write, {"note": "a", "qty": -1}, "not_negative"),
        "oversized": query(":text", {"text": "x" * (REPLY_CAP + 1)}),
        "text": Case(stored, {"value": ""}, pick=lambda rows: rows[0]["v"]),
        "numbers": query(":value", {"value": 1}, input_schema={"properties": {"value": {"type": "number"}}}),
    }
    return Subject({"url": url}, **shared | cases)


NOTES = "CREATE TABLE notes (note text, qty integer, CONSTRAINT not_negative CHECK (qty >= 0))"
