import pytest
from playwright.sync_api import expect

from audit.models import Entry
from reach_base.store import statements
from routing.calls import history, interventions
from routing.calls.errors import Refusal
from routing.calls.models import Call
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.http_service import Answer

QUEUE, RESOLVE = "/admin/calls/call/unknown/", "/admin/calls/call/resolve_selected/"
SCRIPT = "<script>document.title='run'</script>"


@pytest.fixture
def lose(support, shop):
    """Makes a refund whose outcome is unknown."""
    shop.on("POST", "/refunds", Answer(status=502))

    def lose_refund(order_id="A1", user=None, name="refund_order"):
        reply = support.call(name, {"order_id": order_id, "amount": 25}, context={"user_id": user})
        return Call.objects.get(pk=support.finished(reply)["task_id"], status="unknown")

    return lose_refund


def queued(person):
    return [card["call"] for card in person.get(QUEUE).context_data["cards"]]


def test_several_are_resolved_together_and_one_that_was_too_late_is_reported(page, lose):
    first, second, _ = lose(SCRIPT, SCRIPT), lose("A2"), lose("A3")
    log_in_as_new(page, "amy", "approver")
    page.goto(QUEUE)
    orders = page.locator("article dt:has-text('order_id') + dd")
    expect(orders).to_have_text([SCRIPT, "A2", "A3"])
    for call in (first, second):
        page.locator("article", has_text=call.pk).get_by_role("checkbox").check()
    page.get_by_role("button", name="Resolve selected calls").click()
    page.get_by_label("Note").fill("Not in the ledger")
    page.get_by_role("button", name="Record what happened").click()
    expect(page.get_by_text("This field is required")).to_be_visible()
    interventions.resolve(cast.person("ann", "admin"), second.pk, applied=True)
    page.get_by_label("It did not happen").check()
    page.get_by_role("button", name="Record what happened").click()
    expect(page.get_by_text("Recorded: 1 of 2")).to_be_visible()
    expect(page.get_by_role("listitem").filter(has_text=second.pk)).to_contain_text("Too late")
    assert page.title() != "run"
    resolutions = Entry.objects.filter(kind="resolution").order_by("pk")
    assert [(each.task_id, each.actor, each.status, each.summary["note"]) for each in resolutions] == [
        (second.pk, "ann", "applied", ""),
        (first.pk, "amy", "not_applied", "Not in the ledger"),
    ]
    page.get_by_role("link", name="Go back").click()
    expect(orders).to_have_text(["A3"])


@pytest.mark.parametrize("idempotent", [False, True])
def test_the_queue_shows_what_the_service_was_sent_and_any_late_outcome(admin, lose, shop, idempotent):
    cast.configure(capabilities=[cast.refund_order(idempotent=idempotent, retries=0)])
    call = lose()
    late = {"result": {"refund": "R-77", "password": "hunter2-hunter2"}}
    statements.insert(history.call_entry(Entry.Kind.LATE_OUTCOME, call, "success", late))
    page, sent = admin.read(QUEUE).replace("&quot;", '"'), shop.requests[0].headers
    assert f"traceparent: {sent['traceparent']}" in page
    assert (f"Idempotency-Key: {sent['Idempotency-Key']}" in page, "Idempotency-Key" in page) == (idempotent,) * 2
    assert "R-77" in page
    assert "hunter2" not in page
    assert "Late outcome" in admin.send(RESOLVE, selected=call.pk).text
    assert "R-77" in admin.read("/admin/traces/", id=call.trace_id)


def test_an_approver_has_only_calls_they_could_approve_and_none_made_for_them(lose, approver):
    amy, api = Visitor("amy", "approver"), approver("amy")
    cast.person("bob", "approver")
    cast.configure(
        capabilities=[cast.refund_order(name="pay_out", approvers=["bob"])],
        end_users=[{"user_id": "Émile-7", "person": "amy"}],
    )
    theirs, others = lose(user="u-1"), [lose(name="pay_out"), lose(user="AMY"), lose(user="émile-7")]
    assert queued(amy) == [theirs]
    assert "1 call needs to be resolved" in amy.read("/admin/")
    answers = {"selected": [call.pk for call in others], "resolution": "applied", "confirmed": ""}
    report = amy.send(RESOLVE, **answers).text
    assert "Recorded: 0 of 3" in report
    assert "pay_out" not in report
    for call in others:
        assert amy.get(url(call)).status_code == amy.send(url(call), resolution="applied").status_code == 404
        assert api.post(f"/v1/tasks/{call.pk}/resolution", {"applied": True}).http == 404

    also_auditor = Visitor("amy", "approver", "auditor")
    assert queued(also_auditor) == [theirs, *others]
    assert also_auditor.send(url(others[0]), resolution="applied").status_code == 403
    with pytest.raises(Refusal, match="none made for them"):
        interventions.resolve(cast.person("amy", "approver"), others[1].pk, applied=True)
    assert Visitor("aud", "auditor").send(RESOLVE, **answers).status_code == 403
    assert Visitor("olga", "owner").get(QUEUE).status_code == 403
    assert not Call.objects.exclude(resolution="").exists()
    assert "Recorded: 3 of 3" in Visitor("bob", "approver").send(RESOLVE, **answers).text


def test_a_call_that_left_effects_is_not_called_unknown(admin, support, shop, lose):
    cast.configure(capabilities=[cast.refund_order(name="pay_out", output_schema={"required": ["receipt"]})])
    shop.on("POST", "/refunds", Answer(json={}))
    left = Call.objects.get(pk=support.finished(support.call("pay_out", cast.REFUND))["task_id"])

    queue, page = admin.read(QUEUE), admin.read(url(left))
    assert "Failed, with effects" in queue and "Outcome unknown" not in queue
    assert "It has been undone" in page and "It did not happen" not in page
    shop.on("POST", "/refunds", Answer(status=502))
    lost = lose()
    assert "It did not happen, or has been undone" in admin.send(RESOLVE, selected=[left.pk, lost.pk]).text
    assert admin.submit(url(left), resolution="applied").text.count("The change stays") == 2
    assert admin.submit(url(lost), resolution="applied").text.count("It happened") == 2
    assert "It happened" in admin.read(url(Entry.objects.get(kind="resolution", task_id=lost.pk)))
