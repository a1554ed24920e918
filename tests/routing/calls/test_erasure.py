import pytest

from audit.history import followers, retention
from audit.history.verification import verify
from audit.models import Entry
from reach_base.problems import InvalidInput
from registry.models import Credential, EndUser, Grant, Rule
from registry.roles import Author
from routing.calls.models import Call
from routing.calls.retention.erasure import erase_user
from tests.support import cast
from tests.support.cast import HOST, ORDER, REFUND, configure
from tests.support.history import stored_in_clear, tamper, write
from tests.support.http_service import Answer

USER = "zhangwei77"
FOR_USER = {"context": {"user_id": USER, "purpose": "hisdivorce"}}


def test_nothing_about_the_user_is_left_and_the_chain_verifies(support, shop, ask, approver, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    shop.on("POST", "/refunds", Answer(json={"street": "lotuslane"}))
    paid = ask({"order_id": "hisorder", "amount": 1}, FOR_USER | {"request_id": "r-1"})
    approver().decide(paid, reason="heisill")
    support.finished(paid)
    support.call("query_order", {"wrong": "hisorder"}, **FOR_USER)
    support.post("/v1/tokens", {"user_id": USER})
    other = support.call("query_order", ORDER, context={"user_id": "someone"})
    followers.catch_up()
    traces = (USER, "hisorder", "lotuslane", "heisill", "hisdivorce")
    assert all(trace in stored_in_clear() for trace in traces)

    erased = erase_user(HOST, USER)

    followers.catch_up()
    assert (erased.calls, erased.entries, verify().faults) == (1, 4, [])
    assert [trace for trace in traces if trace in stored_in_clear()] == []
    assert Entry.objects.get(task_id=paid["task_id"], kind="call").approvers == ["first"]
    assert Entry.objects.get(task_id=other["task_id"]).summary["params"] == ORDER
    assert Entry.objects.get(kind="erasure").actor == HOST.name
    again = support.call("refund_order", {"order_id": "hisorder", "amount": 1}, request_id="r-1")
    assert (again["error"]["code"], [request.method for request in shop.requests].count("POST")) == (
        "request_id_retired",
        1,
    )


def test_configuration_is_left_in_force_and_its_history_is_erased(shop):
    configure(
        services=[cast.http_service("shop", shop.url, credentials_by="user")],
        credentials=[cast.shop_key(mapped_to=[f"user:{USER}", "user:someone"])],
        end_users=[{"user_id": USER, "groups": ["debtors"]}],
        grants=[cast.grant(f"user:{USER}", effect="deny")],
        rules=[{"name": "watch", "when": f"user.id == '{USER}'", "effect": "deny"}],
    )

    assert len(erase_user(HOST, USER).still_named_by) == 4
    rows = [EndUser.objects.get(), Grant.objects.get(effect="deny"), Rule.objects.get(), Credential.objects.get()]
    configure(delete=rows)
    assert erase_user(HOST, USER).still_named_by == []

    followers.catch_up()
    assert not verify().faults
    assert [word in stored_in_clear() for word in (USER, "debtors", "user:someone")] == [False, False, True]


def test_a_user_named_like_an_agent_takes_none_of_its_history(shop):
    assert erase_user(HOST, "support").entries == 0


def test_a_user_with_an_open_call_is_not_erased(support, shop, ask):
    shop.on("POST", "/refunds", Answer(status=502))
    unknown = support.call("refund_order", REFUND | {"amount": 1}, **FOR_USER)
    waiting = ask(request=FOR_USER)

    with pytest.raises(InvalidInput) as refusal:
        erase_user(HOST, USER)

    assert unknown["task_id"] in str(refusal.value) and waiting["task_id"] in str(refusal.value)
    assert (Call.objects.count(), Entry.objects.filter(user=USER).count()) == (2, 1)


@pytest.mark.parametrize(("role", "user_id"), [("auditor", USER), ("admin", ""), ("admin", "a\x00")])
def test_it_takes_an_admin_and_a_real_id(store, role, user_id):
    write(1, user=USER)
    write(1)

    with pytest.raises(InvalidInput):
        erase_user(Author.of(cast.person("ann", role)), user_id)

    assert not Entry.objects.exclude(erasure_mac="").exists()


def test_erasure_neither_hides_earlier_tampering_nor_allows_later(store, monkeypatch):
    announced = []

    def note(entry_ids, wired=retention.after_erasing):
        wired(entry_ids)
        announced.extend(entry_ids)

    monkeypatch.setattr(retention, "after_erasing", note)
    write(5, user=USER)
    write(1, user="someone")
    followers.catch_up()
    tamper("UPDATE audit_entry SET detail = '{\"x\":1}' WHERE position = 1")
    tamper("UPDATE audit_entry SET summary = 'garbled' WHERE position = 2")

    erase_user(HOST, USER)
    tamper(
        "UPDATE audit_entry SET summary = '{\"x\":1}' WHERE position = 3",
        "UPDATE audit_entry SET \"user\" = '', summary = '{}', salt = '', "
        "erasure_mac = (SELECT erasure_mac FROM audit_entry WHERE position = 5) WHERE position = 6",
    )

    assert [fault.position for fault in verify().faults] == [1, 2, 3, 6]
    assert len(announced) == 5 and not Entry.objects.filter(user=USER).exists()
