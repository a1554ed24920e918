import pytest

from registry.models import Grant
from routing.workflows.schedules.models import Run
from tests.support.cast import configure
from tests.support.schedules import delivered_of, run_once, schedule
from tests.support.sockets import open_socket

pytestmark = pytest.mark.usefixtures("gateway", "shop")


def test_a_follower_gets_what_is_delivered_and_catches_up_until_its_grant_goes(shop, support, gateway):
    schedule(only_changes=True)
    delivered_of(shop, {"n": 1})
    with open_socket(gateway.url, support.key) as socket:
        live = socket.ask("follow", schedule="hourly")
        delivered_of(shop, {"n": 2}, {"n": 2}, {"n": 3})
        again = socket.ask("follow", schedule="hourly", after=live["run"])
        for following in (again, live):
            assert [socket.next(following["id"])["result"] for _ in range(2)] == [{"n": 2}, {"n": 3}]
        configure(delete=Grant.objects.all())
        assert socket.next(live["id"]).outcome == (403, "denied", "not_granted")


def test_only_who_could_make_the_call_may_follow(support, stranger, gateway):
    schedule(user_id="u-1")
    run_once()

    def follow(key, **fields):
        with open_socket(gateway.url, key) as socket:
            answer = socket.ask("follow", **{"schedule": "hourly", "after": 0} | fields)
            return answer["error"]["code"] if answer["type"] == "refused" else socket.next(answer["id"])["run"]

    def token(**scope):
        return support.post("/v1/tokens", scope)["token"]

    assert follow(token(user_id="u-1")) == Run.objects.get().pk
    assert follow(token(user_id="u-1", capabilities=["refund_order"])) == "outside_token"
    assert {follow(stranger.key), follow(token(user_id="u-2")), follow(support.key, schedule="other")} == {
        "no_such_schedule"
    }
    assert follow(support.key, after=10**30) == "malformed_request"
