"""Workflow runs that a restore ends."""

from django.db import transaction

from reach_base.pages.display import page_url
from routing.calls.recovery.restore import end_what_may_have_run
from routing.workflows.models import Run
from tests.reach_site.console.visitor import Visitor
from tests.support.flows import define, sent, step, stock_shop, tool, undo


def ended_by_restore(support):
    run = support.call("flow", background=True)
    support.reaches(run, "awaiting_approval")
    with transaction.atomic():
        end_what_may_have_run("host")
    return support.task(run)


def test_a_run_that_writes_is_unknown_and_its_page_no_longer_waits(support, shop):
    stock_shop(shop)
    define(step("reserve", compensate=undo()), step("held", needs=["reserve"]), step("ship", needs=["held"]))

    run = ended_by_restore(support)

    page = Visitor("ann", "admin").get(page_url(Run, "change", run["task_id"])).text
    assert (run["status"], sent(shop)) == ("unknown", ["reserve"])
    assert "not started may have run" in page
    assert "waits for approval" not in page and "Awaiting approval" not in page


def test_a_run_that_only_reads_fails_and_may_be_repeated(support, shop):
    define(step("look"), tools=[tool("look", "GET", requires_approval=True)])

    run = ended_by_restore(support)

    assert (run["status"], run["error"]["side_effect"], run["error"]["retryable"]) == ("failed", "none", True)
    assert sent(shop) == []
