from audit.models import Entry
from registry.models import Grant
from registry.pauses import pause, resume
from routing.calls.models import Call
from tests.support.cast import HOST, ORDER, REFUND, configure, grant, query_order
from tests.support.http_service import Answer


def test_only_what_the_agent_could_see_change_is_delivered_and_every_look_is_recorded(socket, shop):
    cut = query_order(name="query_parcels", max_output_size=256)
    configure(capabilities=[query_order(mask=["phone"], retries=0), cut])
    shop.on("GET", "/orders/A1", *(Answer(json={"at": at, "phone": phone}) for at, phone in ("a1", "a2", "b2")))
    shop.on("GET", "/orders/A2", Answer(json=["x" * 50] * 9 + [1]), Answer(json=["x" * 50] * 9 + [2]))
    shop.on("GET", "/orders/A3", Answer(status=404), Answer(status=404), Answer(json="found"))

    masked = socket.subscribe("query_order", ORDER)
    long = socket.subscribe("query_parcels", {"order_id": "A2"})
    failing = socket.subscribe("query_order", {"order_id": "A3"})

    first, second = socket.next(masked), socket.next(masked)
    assert (first["type"], first["result"]["at"], second["result"]["at"]) == ("update", "a", "b")
    assert first["result"]["phone"] == second["result"]["phone"] not in "12"
    assert sum("A1" in str(entry.summary) for entry in Entry.objects.filter(kind="call")) >= 3
    assert socket.next(long)["result"] == socket.next(long)["result"]
    assert [socket.next(failing)["status"] for _ in range(2)] == ["failed", "success"]


def test_only_a_granted_read_that_needs_no_approval_can_be_subscribed_to(socket, shop):
    tools = [query_order(name="held", requires_approval=True), query_order(name="secret")]
    configure(capabilities=tools, grants=[grant(resource="shop/secret", effect="deny")])
    cases = [
        ("refund_order", REFUND, (403, "denied", "not_subscribable")),
        ("held", ORDER, (403, "denied", "not_subscribable")),
        ("secret", ORDER, (403, "denied", "not_granted")),
        ("query_order", {}, (422, "failed", "invalid_params")),
        ("nothing", {}, (404, "failed", "no_such_capability")),
    ]
    for name, params, outcome in cases:
        assert socket.ask("subscribe", capability=name, params=params).outcome == outcome

    assert not (shop.requests or Call.objects.exists()) and Entry.objects.filter(kind="refusal").count() == len(cases)


def test_a_subscription_ends_with_its_right_however_far_off_its_next_call_is(socket, shop):
    names = ["denied", "ruled", "held", "written", "kept"]
    configure(capabilities=[query_order(name=name) for name in names])
    ids = {name: socket.subscribe(name, ORDER, interval_sec=3600) for name in names}
    for id_ in ids.values():
        socket.next(id_)

    configure(
        capabilities=[query_order(name="held", requires_approval=True), query_order(name="written", action="write")],
        grants=[grant(resource="shop/denied", effect="deny")],
        rules=[{"name": "no", "capability": "ruled", "when": "params.order_id == 'A1'", "effect": "deny"}],
    )

    codes = [socket.next(ids[name])["error"]["code"] for name in names[:4]]
    assert codes == ["not_granted", "denied_by_rule", "not_subscribable", "not_subscribable"]
    assert sorted(Entry.objects.filter(kind="refusal").values_list("code", flat=True)) == sorted(codes)
    assert socket.ask("unsubscribe", id=ids["kept"])["type"] == "unsubscribed" and len(shop.requests) == len(names)


def test_an_answer_is_not_delivered_if_the_grant_went_while_it_was_on_its_way(socket, shop, held):
    shop.on("GET", "*", held)
    id_ = socket.send("subscribe", capability="query_order", params=ORDER)
    held.wait_for()

    configure(delete=Grant.objects.all())
    held.release()

    while (message := socket.next(id_))["type"] == "subscribed":
        pass
    assert message.outcome == (403, "denied", "not_granted")


def test_a_pause_interrupts_a_subscription_and_unsubscribing_ends_it(socket, shop):
    stopped, kept = socket.subscribe("query_order", {"order_id": "stopped"}), socket.subscribe("query_order", ORDER)
    socket.next(stopped), socket.next(kept)
    assert socket.ask("unsubscribe", id=stopped)["type"] == "unsubscribed"

    pause(HOST, "service", "shop")
    assert socket.next(kept)["error"]["code"] == "paused"
    asked = len(shop.requests)
    resume(HOST, "service", "shop")

    assert socket.next(kept)["status"] == "success" and not socket.unread
    assert {request.path for request in shop.requests[asked:]} == {"/orders/A1"}
