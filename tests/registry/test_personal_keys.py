import pytest

from audit.models import Entry
from reach_base.problems import InvalidInput
from registry.access import keys
from registry.access.people import save_person
from registry.models import Key
from registry.roles import Author, NotPermitted
from tests.support.api import Api
from tests.support.approval_fixtures import Approver
from tests.support.cast import HOST, ORDER, REFUND, configure, grant, person, refund_order

ANN = {"user_id": "emp-42", "groups": ["finance"], "person": "ann"}


def open_to(*subjects):
    configure(agents=[{"name": "support", "personal_keys": list(subjects)}])


@pytest.fixture
def ann(shop):
    someone = person("ann", "admin", "approver")
    configure(end_users=[ANN])
    open_to("group:finance")
    return someone


@pytest.fixture
def laptop(gateway, ann):
    return Approver(gateway.url, keys.create_personal_key(Author.of(ann), ann, "support"))


def test_it_calls_as_the_agent_for_its_user_alone(laptop, support, shop):
    configure(grants=[grant("user:emp-42", resource="shop/refund_order", effect="deny")])
    assert laptop.tool_names() == ["query_order"]
    assert laptop.call("query_order", ORDER).outcome == (200, "success", None)
    entry = Entry.objects.get(kind="call")
    assert (entry.agent, entry.user) == ("support", "emp-42")
    for context in ({"user_id": "emp-7"}, {"purpose": "audit"}):
        assert laptop.call("query_order", ORDER, context=context).outcome == (403, "denied", "outside_token")
    assert laptop.call("refund_order", REFUND).outcome == (403, "denied", "user_not_granted")
    assert len(shop.requests) == 1
    assert laptop.task(support.call("query_order", ORDER, context={"user_id": "emp-7"})).http == 404


def test_it_mints_nothing_and_has_none_of_its_persons_roles(laptop, ask, shop):
    waiting = ask()
    assert laptop.post("/v1/tokens", {}).outcome == (403, "denied", "key_required")
    assert laptop.call("refund_order", REFUND, allow_duplicate=True).outcome == (403, "denied", "key_required")
    assert laptop.decide(waiting).http == laptop.post("/v1/admin/apply", {"agents": []}).http == 401
    assert shop.requests == []


ENDINGS = {
    "revoked by its person": lambda ann: keys.revoke_key(Author.of(ann), keys.personal_keys(ann).get()),
    "person deactivated": lambda ann: save_person(HOST, "ann", active=False),
    "agent closed": lambda ann: open_to("user:emp-7"),
    "group left": lambda ann: configure(end_users=[ANN | {"groups": []}]),
    "user linked to another": lambda ann: configure(end_users=[ANN | {"person": "first"}]),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_it_ends_and_so_does_its_waiting_call(laptop, ann, approver, support, shop, ending):
    second, _ = approver("second"), approver("first")
    configure(capabilities=[refund_order(requires_approval=True)])
    waiting = laptop.call("refund_order", REFUND)
    ENDINGS[ending](ann)
    assert laptop.call("query_order", ORDER).outcome == (401, "denied", "unauthenticated")
    second.decide(waiting)
    assert support.finished(waiting).outcome == (200, "denied", "key_revoked")
    assert shop.requests == []


def test_reactivating_a_person_does_not_bring_their_key_back(gateway, laptop):
    save_person(HOST, "ann", active=False)
    save_person(HOST, "ann", active=True)
    assert Api(gateway.url, laptop.key).get("/v1/tools").http == 401


def test_only_a_linked_person_whom_the_agent_admits_makes_one(ann):
    open_to("*")
    namesake = person("emp-42", "admin")
    for author, holder, agent, user_id in [
        (ann, ann, "stranger", ""),
        (ann, ann, "support", "emp-7"),
        (namesake, namesake, "support", "emp-42"),
        (namesake, ann, "support", ""),
    ]:
        with pytest.raises(NotPermitted):
            keys.create_personal_key(Author.of(author), holder, agent, user_id)
    assert not Key.objects.exists()


def test_a_persons_keys_are_limited_in_time_and_number(ann, monkeypatch):
    monkeypatch.setattr(keys, "MAX_PERSONAL_KEYS", 1)
    with pytest.raises(InvalidInput, match="between 1 and 365"):
        keys.create_personal_key(HOST, ann, "support", valid_days=366)
    keys.create_personal_key(HOST, ann, "support")
    assert (Key.objects.get().expires_at - Key.objects.get().created_at).days == 90
    with pytest.raises(InvalidInput, match="revoke one first"):
        keys.create_personal_key(HOST, ann, "support")
    assert "emp-42" not in str(list(Entry.objects.filter(subject__startswith="key ").values()))
