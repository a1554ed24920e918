"""An entry that fails its check is marked wherever it appears, and breaks no page, whatever was put in it."""

import pytest
from django.db import connection

from audit.history import followers
from audit.models import Entry
from reach_base import exact_json
from routing.calls.models import Call
from tests.audit.history.search.test_entrances import EXPORT, PAGE, SEARCH, give_shop_to_olga
from tests.reach_site.console.visitor import Visitor, url
from tests.support.flows import define, step, stock_shop
from tests.support.history import tamper
from tests.support.http_service import Answer

MARK = "Not valid: altered"
CHANGES = [
    """approvers = '["eve"]', actor = 'eve'""",
    "approvers = '7', detail = '[]'",
    """detail = '{"reasons": 5, "error": 1}', summary = 'broken', code = 'x'""",
    "link = 'x'",
]
# SQLite takes any value in any column.
MALFORMED = {
    "sqlite": ["at = 'soon', accepted_at = 5", "agent = x'ff', status = CAST(x'ff' AS TEXT), attempts = 'x'"],
    "postgresql": ["at = 'infinity', accepted_at = '-infinity'", "at = '9999-12-31 23:59+00'"],
}


@pytest.mark.parametrize("kind", ["call", "vote"])
def test_every_reader_is_told(shop, support, ask, approver, kind):
    give_shop_to_olga(shop)
    shop.on("POST", "/refunds", Answer({}))
    refund = ask(request={"trace_id": "t"})
    approver("amy").decide(refund)
    call = Call.objects.get(pk=support.finished(refund)["task_id"])
    later = ask({"order_id": "B", "amount": 1}, {"trace_id": "t"})
    followers.catch_up()
    entry, api = Entry.objects.get(kind=kind), approver("aud", "auditor")
    admin, owner = Visitor("ann", "admin"), Visitor("olga", "owner")
    pages = [PAGE, f"{PAGE}?view=entries", f"{PAGE}?agent=support&days=week", url(entry), url(call)]
    pages.append(f"/admin/approvals/{call.pk}/")
    assert not any(MARK in admin.get(path, follow=True).text for path in pages)

    for change in CHANGES + MALFORMED[connection.vendor]:
        tamper(f"UPDATE audit_entry SET {change} WHERE id = {entry.pk}")
        for path in pages:
            assert MARK in admin.get(path, follow=True).text, (change, path)
        # It lists the same agent's earlier calls, without their votes.
        waiting = admin.read(f"/admin/approvals/{later['task_id']}/")
        assert MARK in waiting or kind == "vote" or "agent" in change, change
        assert MARK in owner.read(PAGE), change
        assert all("altered after" in each.read("/admin/traces/", id="t") for each in (admin, owner)), change
        assert "altered after" in admin.send("/admin/traces/?id=t").text
        for view, marked in (("entries", entry.pk), ("requests", Entry.objects.only("pk").get(kind="call").pk)):
            lines = map(exact_json.loads, api.http.get(EXPORT, params={"view": view}).content.splitlines())
            for found in (api.get(SEARCH, view=view)["entries"], lines):
                assert {each["id"]: each["verified"] for each in found}[marked] is False, (change, view)
            assert ",false" in api.http.get(EXPORT, params={"view": view, "format": "csv"}).text
        stored = {field.name: getattr(entry, field.name) for field in Entry._meta.fields}
        Entry.objects.filter(pk=entry.pk).update(**stored)


def test_a_runs_page_marks_an_altered_step(shop, support, admin):
    stock_shop(shop)
    define(step("look"))
    page = f"/admin/workflows/run/{support.finished(support.call('flow'))['task_id']}/change/"
    assert MARK not in admin.read(page)
    tamper("UPDATE audit_entry SET summary = 'broken' WHERE capability = 'look'")
    assert admin.read(page).count(MARK) == 1
