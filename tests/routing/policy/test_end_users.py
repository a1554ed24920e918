import pytest

from reach_base.problems import InvalidInput
from registry.access.people import save_person
from registry.models import Agent, Capability, Credential, Grant
from tests.support.cast import HOST, ORDER, REFUND, configure, grant, http_service, shop_key


def for_user(user_id):
    return {"context": {"user_id": user_id}}


@pytest.fixture
def finance_only(shop):
    configure(
        end_users=[{"user_id": "clerk", "groups": ["finance"]}, {"user_id": "intern"}],
        grants=[
            grant("group:finance", "write", "shop/refund_order"),
            grant("user:guest", "write", "shop/refund_order"),
        ],
    )


@pytest.mark.parametrize(
    ("user", "code"),
    [
        ("clerk", None),
        ("guest", None),
        ("intern", "user_not_granted"),
        ("x", "user_not_granted"),
        (None, "user_required"),
    ],
)
def test_once_a_grant_names_users_listing_and_calling_need_their_permission(support, shop, finance_only, user, code):
    assert support.call("refund_order", REFUND, **for_user(user)).outcome[2] == code

    listed = [tool["name"] for tool in support.get("/v1/tools", **{"user_id": user} if user else {})["tools"]]
    assert (listed, len(shop.requests)) == ((["query_order"], 0) if code else (["query_order", "refund_order"], 1))


def test_a_users_grant_is_no_use_without_the_agents(stranger, shop, finance_only):
    assert stranger.call("refund_order", REFUND, **for_user("clerk")).outcome == (403, "denied", "not_granted")


def test_revoking_the_last_user_grant_does_not_open_the_tool_to_everyone(support, shop, finance_only):
    outcome = configure(delete=Grant.objects.exclude(subject="support"))

    assert outcome.changes[-1].name == "allow group:nobody write shop/refund_order"
    assert [support.call("refund_order", REFUND, **for_user(user)).http for user in ("clerk", None)] == [403, 403]
    configure(delete=Grant.objects.filter(subject="group:nobody"))
    assert support.call("refund_order", REFUND)["status"] == "success"


def test_user_grants_go_with_their_capability(finance_only):
    configure(delete=Capability.objects.filter(name="refund_order"))

    assert [grant.subject for grant in Grant.objects.all()] == ["support"]


def test_an_agent_can_be_required_to_name_its_user(support, shop):
    configure(agents=[{"name": "support", "requires_user": True}])

    for reply in (support.call("query_order", ORDER), support.get("/v1/tools"), support.post("/v1/tokens", {})):
        assert reply.outcome == (403, "denied", "user_required")
    assert shop.requests == []
    assert support.call("query_order", ORDER, **for_user("anyone"))["status"] == "success"


@pytest.mark.parametrize("through_person", [False, True])
def test_a_disabled_user_is_stopped_at_once(support, through_person):
    configure(end_users=[{"user_id": "u-7", "person": "linked"}])
    assert support.call("query_order", ORDER, **for_user("u-7"))["status"] == "success"

    if through_person:
        save_person(HOST, "linked", active=False)
    else:
        configure(end_users=[{"user_id": "u-7", "enabled": False}])

    assert support.call("query_order", ORDER, **for_user("u-7")).outcome == (403, "denied", "user_disabled")
    assert support.get("/v1/tools", user_id="u-7").http == 403


def key_for(name, *subjects, access="write"):
    return shop_key(name=name, secret=f"secret-of-{name}", mapped_to=list(subjects), access=access)


@pytest.fixture
def key_used(support, shop):
    def call(name, user=None, api=support):
        before = len(shop.requests)
        reply = api.call(name, ORDER if name == "query_order" else REFUND, **for_user(user))
        assert len(shop.requests) - before == (reply.http == 200)
        return (
            shop.requests[-1].headers["X-API-Key"].removeprefix("secret-of-") if reply.http == 200 else reply.outcome[2]
        )

    return call


@pytest.fixture
def mapped_by_user(shop):
    configure(
        services=[http_service("shop", shop.url, credentials_by="user")],
        end_users=[{"user_id": user, "groups": ["staff"]} for user in ("clerk", "intern")],
        credentials=[
            key_for("finance", "user:clerk", "user:controller"),
            key_for("viewer", "group:staff", access="read"),
            key_for("batch", "support"),
        ],
    )


def test_each_user_gets_the_weakest_credential_mapped_to_them(key_used, mapped_by_user):
    assert [key_used("query_order", user) for user in ("clerk", "intern", "controller", None)] == [
        *("viewer", "viewer", "finance", "batch")
    ]
    assert [key_used("refund_order", user) for user in ("clerk", "controller")] == ["finance", "finance"]


def test_a_missing_mapping_never_falls_back(key_used, mapped_by_user):
    assert key_used("refund_order", "intern") == key_used("query_order", "unknown") == "no_credential"

    configure(credentials=[key_for("finance", "user:controller")])
    assert key_used("refund_order", "clerk") == "no_credential"

    configure(delete=Credential.objects.exclude(name="shop-key"))
    assert key_used("query_order", "controller") == key_used("query_order") == "no_credential"


def test_agents_are_mapped_by_name_before_type(key_used, stranger, shop):
    configure(
        services=[http_service("shop", shop.url, credentials_by="agent")],
        credentials=[key_for("assistants", "type:assistant")],
        grants=[grant("stranger")],
    )
    assert (key_used("refund_order", "u-7"), key_used("refund_order", api=stranger)) == ("assistants", "no_credential")

    configure(credentials=[key_for("own", "support", "stranger")])
    assert key_used("refund_order") == key_used("refund_order", api=stranger) == "own"


def test_a_changed_mapping_stops_a_call_that_is_not_yet_sent(shop, accepted, deliver, mapped_by_user):
    waiting = accepted("refund_order", REFUND)
    configure(credentials=[key_for("batch")])

    assert (deliver(waiting).outcome["error"]["code"], shop.requests) == ("no_credential", [])


def test_mappings_that_leave_doubt_are_refused(shop, mapped_by_user):
    attempts = {
        "'user:clerk' already has the write credential finance": {"credentials": [key_for("more", "user:clerk")]},
        "there is no agent named 'suport'": {"credentials": [key_for("more", "suport")]},
        "needs `credentials_by: user`": {"services": [http_service("shop", shop.url)]},
        "credential 'batch' would break": {"delete": Agent.objects.filter(name="support")},
    }
    for message, change in attempts.items():
        with pytest.raises(InvalidInput, match=message):
            configure(**change)
