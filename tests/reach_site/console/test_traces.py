import re
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import pytest
from django.db import connection, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from audit.models import Entry
from reach_base.ids import new_id
from reach_site.console.traces import page as trace_page
from reach_site.console.traces import records
from reach_site.console.traces.page import Axis
from routing.calls.models import Call
from routing.calls.retention.pruning import apply_retention
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.http_service import Answer
from tests.support.searching import write

SCRIPT = "</pre></style><script>document.title='run'</script><img src=x onerror=document.title='run'>"
PAGE = "/admin/traces/?id=t1"
IN_TRACE = {"trace_id": "t1"}


def calls(person, path=PAGE):
    return person.get(path).context_data["calls"]


def steps(call):
    return [(bar["step"].label, bar["step"].note) for bar in call["steps"]]


def test_a_refund_is_found_by_its_order_number_and_its_trace_says_who_approved_it(page, shop, support, ask, approver):
    shop.on("POST", "/refunds", Answer({}))
    support.call("query_order", cast.ORDER, trace_id="t/1+2")
    refund = ask({"order_id": "SO-48213", "amount": 25}, {"trace_id": "t/1+2"})
    approver("amy").decide(refund, reason="The parcel was lost")
    support.finished(refund)
    other = ask({"order_id": "SO-48214", "amount": 25})
    approver("bob").decide(other)
    support.finished(other)

    log_in_as_new(page, "aud", "auditor")
    page.get_by_role("link", name="History").first.click()
    page.get_by_label("Words or values").fill("SO-48213")
    page.get_by_role("button", name="Search", exact=True).click()
    page.get_by_role("link", name="Trace", exact=True).click()

    expect(page.locator(".trace-call h3")).to_have_text(["query_order", "refund_order"])
    expect(page.locator(".trace-call").last.locator(".trace-step")).to_contain_text(
        ["Waiting for approval", "Approved by amy The parcel was lost", "In the queue", "Attempt 1 shop: success"]
    )
    expect(page.locator(".trace")).not_to_contain_text("bob")


def test_script_tags_stay_text_in_the_page_and_in_its_self_contained_report(page, shop, support, ask, approver):
    shop.on("POST", "/refunds", Answer({SCRIPT: SCRIPT, "password": "hunter2-hunter2"}))
    context = {"user_id": SCRIPT, "purpose": SCRIPT}
    refund = ask({"order_id": SCRIPT, "amount": 1}, IN_TRACE | {"context": context, "request_id": SCRIPT})
    approver("amy").decide(refund, reason=SCRIPT)
    support.finished(refund)
    support.call(SCRIPT, {SCRIPT: 1}, **IN_TRACE)
    log_in_as_new(page, "aud", "auditor")
    page.goto(PAGE)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download report").click()
    report = Path(download.value.path()).read_text()
    assert download.value.suggested_filename == "trace-t1.html"
    assert not re.search(r"<(script|link|img|a|iframe|form)\b|url\(|@import|https?:", report)
    assert "default-src 'none'" in report

    for show in (page.reload, lambda: page.set_content(report)):
        show()
        expect(page.locator(".trace-call h3")).to_have_text(["refund_order", SCRIPT])
        expect(page.locator(".trace-step", has_text="Approved by amy")).to_contain_text(SCRIPT)
        expect(page.locator(".trace-call .reach-values").first).to_contain_text("<script>")
        expect(page.locator(".trace :is(script, img)")).to_have_count(0)
        expect(page.locator(".trace-person").first).to_have_css("background-color", "rgb(245, 158, 11)")
        assert page.title() != "run"
        assert "hunter2" not in page.content()
    export = Entry.objects.get(kind="export")
    assert (export.actor, export.trace_id, export.detail) == ("aud", "t1", {"format": "html", "calls": [1, 2]})


def test_retries_fallbacks_and_refusals_appear_and_agents_are_told_apart(admin, shop, support, stranger):
    cast.configure(capabilities=[cast.query_order(retries=1, fallback={"value": "not known"})])
    shop.on("GET", "*", Answer(status=503))
    support.finished(support.call("query_order", cast.ORDER, **IN_TRACE))
    stranger.call("refund_order", cast.REFUND, **IN_TRACE)
    retried, refused = calls(admin)
    labels = [label for label, _ in steps(retried) if label != "In the queue"]
    assert labels == ["Attempt 1", "Pause before a retry", "Attempt 2", "Fallback"]
    attempt = next(bar["step"] for bar in retried["steps"] if bar["step"].label == "Attempt 1")
    assert (attempt.failed, len(attempt.phases)) == (True, 3)
    assert steps(refused) == [("Refusal", "not_granted")]
    assert retried["colour"] != refused["colour"]
    assert "2 callers used this trace id" in admin.read(PAGE)
    assert [call["about"].agent for call in calls(admin, f"{PAGE}&agent=stranger")] == ["stranger"]


def test_an_unfinished_call_is_shown_so_far_without_its_payload(admin, ask, approver):
    refund = ask({"order_id": "only-in-the-payload", "amount": 1}, IN_TRACE, quorum=2)
    approver("amy").decide(refund, reason="Fine")
    assert steps(*calls(admin)) == [("Still waiting for", "A person's approval"), ("Approved by amy", "Fine")]
    assert "only-in-the-payload" not in admin.read(PAGE) + admin.send(PAGE).text
    for path in (url(Call.objects.get()), f"/admin/approvals/{refund['task_id']}/"):
        assert f'href="{PAGE}"' in admin.read(path)


def test_a_trace_outlives_its_timelines_and_reads(admin, shop, support, ask, approver):
    shop.on("POST", "*", Answer(status=502))
    support.finished(support.call("query_order", cast.ORDER, **IN_TRACE))
    refund = ask(request=IN_TRACE)
    approver("amy").decide(refund)
    support.finished(refund)
    admin.send(url(Call(pk=refund["task_id"])), resolution="applied", note="In the ledger")
    past = timezone.now() - timedelta(days=8)
    Call.objects.update(created_at=past, finished_at=past, resolved_at=past)
    removed = apply_retention("test")
    assert (removed.reads, removed.timelines) == (1, 1)
    read, write = calls(admin)
    assert ("Running", "1 attempt") in steps(read)
    assert {("Approved by amy", ""), ("Resolved by ann", "It happened: In the ledger")} < set(steps(write))
    assert admin.read(PAGE).count("no longer kept") == 2


def test_a_long_timeline_is_folded_and_a_long_approval_leaves_room(admin, accepted):
    polls = [{"kind": "poll", "at": 600_020 + n, "ms": 1, "service": "shop", "outcome": "success"} for n in range(50)]
    timeline = [{"kind": "approval", "at": 0, "ms": 600_000}, {"kind": "attempt", "at": 600_000, "ms": 20}, *polls]
    accepted("refund_order", cast.REFUND, timeline=timeline, status="awaiting_approval", **IN_TRACE)
    Call.objects.update(created_at=F("created_at") - timedelta(hours=1))
    (call,) = calls(admin)
    assert ("24 more steps", "") in steps(call)
    assert float(re.search(r"width:([\d.]+)", call["steps"][1]["place"])[1]) > 15
    assert ">10 min 0 s</span>" in admin.read(PAGE)


def test_an_owner_sees_only_calls_to_their_services(owner, accepted):
    cast.configure(grants=[cast.grant(resource="vault/*")], teams=[{"name": "care", "members": ["olga"]}])
    cast.configure(services=[cast.http_service("shop", "http://127.0.0.1:9", team="care")])
    parked = {"status": "awaiting_approval", **IN_TRACE}
    tried = [{"kind": "attempt", "at": 0, "ms": 5, "service": "vault", "outcome": "vault_fault"}]
    accepted("query_order", cast.ORDER, timeline=tried, **parked)
    accepted("open_vault", cast.ORDER, **parked)
    write(params={"vault": 1}, task_id=new_id(), service="vault", agent="vault-agent", **IN_TRACE)
    write(task_id=new_id(), service="vault", trace_id="t2")
    write(kind=Entry.Kind.REFUSAL, capability="open_vault", **IN_TRACE)
    assert [call["about"].capability for call in calls(owner)] == ["query_order"]
    assert "vault" not in owner.read(PAGE) + owner.send(PAGE).text
    assert Entry.objects.get(kind="export").detail["services"] == ["shop"]
    assert owner.get("/admin/traces/?id=t2").status_code == owner.send("/admin/traces/?id=t2").status_code == 404
    approver = Visitor("amy", "approver")
    assert approver.get(PAGE).status_code == approver.send(PAGE).status_code == 403
    assert Visitor().get(PAGE).url.startswith("/admin/login/")
    assert Entry.objects.filter(kind="export").count() == 1


@pytest.mark.parametrize("change", ["actor = 'eve'", "summary = 'broken'", "summary = '[]'"])
def test_an_altered_vote_is_not_believed(admin, change):
    write(kind=Entry.Kind.VOTE, task_id=new_id(), actor="amy", status="approved", **IN_TRACE)
    assert "Approved by amy" in admin.read(PAGE)
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE audit_entry SET {change} WHERE kind = 'vote'")
    assert "was altered" in admin.read(PAGE)
    assert "Approved by" not in admin.read(PAGE)


def test_a_long_trace_is_read_in_pages_and_reported_in_parts(admin, monkeypatch):
    monkeypatch.setattr(trace_page, "REPORT_SIZE", 100)
    monkeypatch.setattr(records, "MAX_ENTRIES", 120)
    with transaction.atomic():
        for _ in range(121):
            write(task_id=new_id(), capability="query_order", status="success", duration_ms=3, **IN_TRACE)
    with CaptureQueriesContext(connection) as queries:
        first = admin.read(PAGE)
    assert len(queries) < 40
    assert "Calls 1 to 50 of 120" in first
    assert "Only the first 120 history entries" in first
    assert [len(calls(admin, f"{PAGE}&page={number}")) for number in ("2", "3", "x")] == [50, 20, 50]
    reports = [admin.send(f"{PAGE}&page={number}").text for number in (2, 3)]
    assert [report.count("<h3>") for report in reports] == [100, 20]
    assert "Calls 101 to 120 of 120" in reports[1]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 10**7), st.integers(0, 2000)), min_size=1), st.integers(0, 10**7))
def test_the_axis_keeps_order_fits_the_width_and_draws_all_work_to_one_scale(spans, idle_after):
    work = [(start / 1000, (start + ms) / 1000) for start, ms in spans]
    last = max(end for _, end in work) + idle_after / 1000
    axis = Axis((0, last), work)
    places = [axis.place(time) for time in sorted({0, last, *(time for span in work for time in span)})]
    assert all(0 <= left <= right + 1e-9 <= 100.001 for left, right in pairwise(places))
    scales = [(axis.place(end) - axis.place(start)) / (end - start) for start, end in work if end > start]
    assert all(scale > 0 and scale == pytest.approx(scales[0], rel=1e-4) for scale in scales)
