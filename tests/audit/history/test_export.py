import csv
import io
import threading
from decimal import Decimal

import httpx
import pytest
import uvicorn
from django.db import DatabaseError
from hypothesis import given
from hypothesis import strategies as st

from audit.history import export
from audit.history.search.filters import read_filters
from audit.history.search.results import Page
from audit.history.search.scope import EVERYTHING
from audit.models import Entry
from reach_base import exact_json
from reach_site.asgi import Application
from registry.access.keys import create_key
from routing.calls.retention.erasure import erase_user
from tests.support import cast
from tests.support.programs import free_port, wait_until
from tests.support.searching import write

EXPORT = "/v1/admin/history/export"
PARAMS = {"note": '=cmd() <script>退款</script>;=1,"2"\n', "amount": Decimal("12345678901234567.10")}


def exported(format_name="jsonl", **asked):
    return export.export("ann", read_filters(asked.items()), EVERYTHING, format_name)


def test_json_lines_are_oldest_first_with_position_and_mac(store, monkeypatch):
    monkeypatch.setattr(export, "BATCH", 2)
    for name in "abcde":
        write(name, PARAMS)
    chunks = exported()
    write("after the start")
    lines = [exact_json.loads(line) for line in b"".join(chunks).splitlines()]
    stored = Entry.objects.order_by("pk").values_list("position", "mac")[:5]
    assert [(line["position"], line["mac"]) for line in lines] == list(stored)
    assert [(line["position"], line["request_id"]) for line in lines] == list(enumerate("abcde", 1))
    assert str(lines[0]["summary"]["params"]) == str(PARAMS)


def test_csv_keeps_chinese_numbers_and_formulas_as_text(approver):
    write("=cmd()", PARAMS, user="9007199254740995", agent="客服", conversation_id="007", duration_ms=38)
    reply = approver("aud", "auditor").http.get(EXPORT, params={"format": "csv", "kind": "call"})
    assert reply.content.startswith(b"\xef\xbb\xbfid,") and "attachment" in reply.headers["Content-Disposition"]
    (row,) = csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline=""))
    assert [row[name] for name in ("request_id", "user", "agent", "conversation_id", "duration_ms")] == [
        *("'=cmd()", "'9007199254740995", "客服", "'007", "38")
    ]
    assert exact_json.loads(row["params"]) == PARAMS


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", "  =", "\n+", "\u3000＝", "＋", "－", "＠", "'"])
def test_a_cell_that_could_be_a_formula_gets_an_apostrophe(start):
    assert export.cell(f"{start}cmd()").startswith(f"'{start[0]}")


@given(st.text("=+-@＝;,\"' \t\r\nx"), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_expects(text, separator):
    file = io.StringIO(newline="")
    csv.writer(file).writerow(["1", export.cell(text), export.cell({"note": text}), "end"])
    for row in csv.reader(io.StringIO(file.getvalue(), newline=""), delimiter=separator):
        assert not any(value.lstrip().startswith(tuple("=+-@＝")) for value in row), row
    assert exact_json.loads(export.cell({"note": text})) == {"note": text}


def test_a_cell_too_long_for_excel_is_cut_visibly():
    text = export.cell("😀" * 20_000)
    assert len(text.encode("utf-16-le")) // 2 < 32_767 and text.endswith("JSON Lines has all of it]")


def test_an_export_is_recorded_before_its_first_byte_and_forgets_an_erased_user(store):
    exported("csv", user="u-77", status="failed")
    entry = Entry.objects.get()
    assert (entry.kind, entry.actor, entry.user) == ("export", "ann", "u-77")
    assert (entry.detail, entry.summary) == ({"format": "csv"}, {"filters": {"status": "failed"}})
    exported(q="u-77")
    erase_user(cast.HOST, "u-77")
    assert "u-77" not in str(list(Entry.objects.values()))


@pytest.fixture
def client(store):
    """Of a server in this process, whose batches a test can replace."""
    port, key = free_port(), create_key(cast.HOST, cast.person("aud", "auditor"))
    server = uvicorn.Server(uvicorn.Config(Application(""), port=port, lifespan="off", log_config=None))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_until(lambda: server.started, what="the server to start")
    headers = {"Authorization": f"Bearer {key}"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False) as opened:
        opened.server = server
        yield opened
    server.should_exit = server.force_exit = True
    thread.join(10)


@pytest.mark.parametrize("format_name", ["jsonl", "csv"])
def test_a_failure_midway_breaks_the_download_and_marks_the_file(client, monkeypatch, format_name):
    def read_once(filters, scope, ids, limit):
        if ids.start:
            raise DatabaseError("gone")
        return Page(list(Entry.objects.all()), ids[1:])

    monkeypatch.setattr(export, "read_page", read_once)
    lines = []
    with pytest.raises(httpx.RemoteProtocolError), client.stream("GET", f"{EXPORT}?format={format_name}") as reply:
        lines.extend(reply.iter_lines())
    assert len(lines) > 2 and "INCOMPLETE EXPORT" in lines[-1]


def test_an_export_stops_when_its_client_leaves(client, monkeypatch):
    monkeypatch.setattr(export, "read_page", lambda filters, scope, ids, limit: Page([], ids))
    with client.stream("GET", f"{EXPORT}?format=csv") as reply:
        chunks = reply.iter_bytes()
        assert b"position" in next(chunks) and client.server.server_state.tasks
    wait_until(lambda: not client.server.server_state.tasks, what="the endless export to stop")


def test_the_command_exports_what_its_filters_match(installation):
    installation.apply({"agents": [{"name": "one"}, {"name": "two"}]})
    (line,) = installation.run("audit", "export", "--subject", "agent two").stdout.splitlines()
    assert exact_json.loads(line)["detail"]["after"]["name"] == "two"
    output = installation.run("audit", "export", "--format", "csv", "--kind", "export", PYTHONIOENCODING="ascii").stdout
    (row,) = csv.DictReader(io.StringIO(output.removeprefix("\ufeff")))
    assert exact_json.loads(row["summary"]) == {"filters": {"subject": "agent two"}}
    assert "since: must be a date" in installation.refuses("audit", "export", "--since", "soon")
