import pytest

from audit.models import Entry
from reach_base.problems import InvalidInput
from registry.pauses import pause, resume
from registry.roles import Author
from tests.support.cast import HOST, ORDER, REFUND, configure, person, shop_manifest
from tests.support.http_service import Answer


@pytest.mark.parametrize(
    ("scope", "name", "reads"), [("agent", "support", 503), ("service", "shop", 503), ("writes", "", 200)]
)
def test_a_pause_refuses_new_calls_and_holds_accepted_ones(support, shop, ask, approver, scope, name, reads):
    waiting = ask()

    pause(HOST, scope, name, "Looks wrong")
    configure(**shop_manifest(shop.url))
    approver().decide(waiting)

    refused = support.call("refund_order", REFUND | {"amount": 1})
    assert (refused.outcome, refused.headers["Retry-After"]) == ((503, "failed", "paused"), "60")
    assert support.call("query_order", ORDER).http == reads
    assert support.task(waiting, wait=0.5)["status"] == "queued"
    assert "POST" not in [request.method for request in shop.requests]

    resume(HOST, scope, name)
    assert support.task(waiting, wait=8)["status"] == "success"
    assert [entry.status for entry in Entry.objects.filter(subject__startswith="pause of").order_by("id")] == [
        *("created", "deleted")
    ]


def test_a_pause_catches_a_write_between_two_attempts(support, shop):
    shop.on("POST", "*", Answer(status=429, headers={"Retry-After": "3"}), Answer(json={}))
    reply = support.call("refund_order", REFUND, background=True)
    support.reaches(reply, "retrying")

    pause(HOST, "writes")

    support.reaches(reply, "queued")
    assert (support.cancel(reply)["status"], len(shop.requests)) == ("cancelled", 1)


def test_only_an_admin_pauses_and_only_what_exists(shop):
    with pytest.raises(InvalidInput, match="only an admin"):
        pause(Author.of(person("maker", "owner")), "writes")
    with pytest.raises(InvalidInput, match="did you mean 'shop'"):
        pause(HOST, "service", "shp")


def test_the_commands_work_while_the_server_runs(gateway, support):
    assert gateway.run("pause", "--service", "shop").stdout == "Paused now: service shop.\n"
    assert support.call("query_order", ORDER).http == 503

    assert "Paused now: service shop" in gateway.run("resume", "--writes", check=False).stderr
    gateway.run("resume", "--service", "shop")

    assert support.call("query_order", ORDER).http == 200
