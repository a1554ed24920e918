import re

import pytest
from django.db import connection
from django.utils.html import strip_tags

from audit.alerts import raise_alert
from audit.models import Alert, Entry
from routing.calls.models import Call
from tests.reach_site.console.visitor import Visitor, errors, url
from tests.support import cast
from tests.support.http_service import Answer


@pytest.fixture
def unknown(support, shop):
    shop.on("POST", "/refunds", Answer(status=502))
    return Call.objects.get(pk=support.finished(support.call("refund_order", cast.REFUND))["task_id"])


def test_a_call_page_shows_only_the_redacted_summary(admin, support, shop):
    shop.on("GET", "/orders/A1", Answer({"note": "<b>shipped</b>", "password": "hunter2-hunter2"}))
    reply = support.finished(support.call("query_order", cast.ORDER))
    assert reply["result"]["password"] == "hunter2-hunter2"
    page = admin.read(url(Call.objects.get()))
    assert re.search(r"order_id\s*A1", strip_tags(page))
    assert "&lt;b&gt;shipped" in page
    assert "hunter2" not in page
    assert "Record what happened" not in page
    assert "Only a call that is unknown" in admin.send(url(Call.objects.get()), resolution="applied").text
    assert Call.objects.get().resolution == ""


def test_an_approver_sees_only_unknown_calls_and_resolves_each_once(unknown, support):
    other = Call(pk=support.call("query_order", cast.ORDER)["task_id"])
    approver = Visitor("amy", "approver")
    assert "query_order" not in approver.read("/admin/calls/call/")
    assert approver.get(url(other)).status_code == 404
    assert "required" in errors(approver.submit(url(unknown), note="Hm"))["resolution"]
    opened = approver.open_form(url(unknown))
    assert "In the ledger" in approver.submit(url(unknown), opened, resolution="applied", note="In the ledger").text
    assert "only once" in approver.submit(url(unknown), opened, resolution="not_applied").text
    unknown.refresh_from_db()
    assert (unknown.resolution, unknown.resolved_by) == ("applied", "amy")


def test_an_auditor_cannot_resolve(unknown):
    auditor = Visitor("aud", "auditor")
    assert "Record what happened" not in auditor.read(url(unknown))
    assert auditor.send(url(unknown), resolution="applied").status_code == 403
    assert Call.objects.get().resolution == ""


def test_only_an_admin_cancels(admin, support, shop):
    shop.on("GET", "/orders/A1", Answer({}, delay=5))
    others = [Visitor(role, role) for role in ("auditor", "approver")]
    reply = support.call("query_order", cast.ORDER, background=True)
    path = url(Call.objects.get(), "cancel")
    assert [other.send(path).status_code for other in others] == [403, 403]
    assert "The call is cancelled" in admin.submit(path).text
    assert support.task(reply)["status"] == "cancelled"
    assert Entry.objects.get(status="cancelled").actor == "ann"


@pytest.mark.parametrize("change", ["actor = 'eve'", "summary = '{\"a\": 1}'", "detail = 'broken'", "detail = '[]'"])
def test_an_altered_entry_is_marked(admin, change):
    path = url(Entry.objects.get(kind="change"))
    assert "Not valid" not in admin.read(path)
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE audit_entry SET {change}")
    assert "Not valid" in admin.read(path)


def test_history_is_filtered_and_searched(admin, support, stranger):
    allowed = support.finished(support.call("query_order", cast.ORDER))
    stranger.call("refund_order", cast.REFUND)

    def found(**query):
        return [row["entry"].capability for row in admin.get("/admin/audit/entry/", query).context_data["rows"]]

    assert found(kind="refusal") == found(agent="stranger", status="denied") == ["refund_order"]
    assert found(trace_id=allowed["trace_id"]) == ["query_order"]


def test_alerts_are_acknowledged_singly_or_together(admin):
    for message in ("One", "Two", "Three"):
        raise_alert("test", Alert.Severity.WARNING, message)
    first, second, _ = Alert.objects.order_by("pk")
    assert "3 alerts are open" in admin.read("/admin/")
    admin.submit(url(first, "acknowledge"))
    admin.send("/admin/audit/alert/", action="acknowledge_selected", index=0, _selected_action=second.pk)
    assert list(Alert.objects.order_by("pk").values_list("closed_by", flat=True)) == ["ann", "ann", ""]
