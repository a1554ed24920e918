import pytest

from reach_base.store.keyring import keyring
from registry.changes import apply_changes
from registry.credentials import secrets
from registry.lifecycle import publishing
from registry.lifecycle.publishing import publish, request_changes
from registry.lifecycle.review import reviews_of
from registry.manifests.files import items_of
from registry.models import Capability, Credential, Proposal, Service
from registry.proposals.proposed_secrets import encrypt_all_again
from registry.snapshot import current_snapshot, refresh_everywhere
from registry.version import changing_registry
from tests.support import cast
from tests.support.teams import DEPOT_URL, NEW_SECRET, SHOP_URL, depot, opened, publish_now, refusal, waiting

REFUNDS = {"service": "shop", "method": "POST", "path": "/refunds"}
CAP = {"name": "refund-cap", "capability": "refund_order", "when": "params.amount > 50", "effect": "deny"}


def concerns():
    (review,) = reviews_of(waiting())
    return " ".join(f"{concern.text} {concern.for_admins}" for concern in review.concerns)


def test_publishing_writes_everything_and_keeps_who_asked(staff):
    cast.configure(staff.owner, **depot())
    assert [review.new_addresses for review in reviews_of(waiting())] == [[DEPOT_URL], [], []]
    sealed = waiting("depot-key")[0].sealed_secrets
    with changing_registry():
        keyring.rotate()
        assert encrypt_all_again() == 1
    assert bytes(waiting("depot-key")[0].sealed_secrets)[:4] != bytes(sealed)[:4]

    publish_now(staff.admin)

    assert secrets.read_secret(Credential.objects.get(name="depot-key")) == NEW_SECRET
    assert Capability.objects.get(name="query_parcel").versions.get().author == "olga (published by ann)"
    assert {(each.status, bytes(each.sealed_secrets)) for each in Proposal.objects.all()} == {("published", b"")}


def test_a_capability_is_not_published_ahead_of_its_service(staff):
    cast.configure(staff.owner, **depot())

    assert "It needs service depot" in refusal(publish_now, staff.admin, "query_parcel")


def test_a_moved_service_does_not_get_the_old_secret(staff):
    outcome = cast.configure(staff.owner, services=[cast.http_service("shop", DEPOT_URL)])
    assert "shop-key is unusable" in outcome.notes[0]
    assert "shop-key was given for another address" in concerns()

    publish_now(staff.admin)

    assert secrets.is_stale(Credential.objects.get())


def test_a_secret_for_the_new_address_does_not_go_to_the_old(staff):
    moved = {"services": [cast.http_service("shop", DEPOT_URL)], "credentials": [cast.shop_key(secret=NEW_SECRET)]}
    cast.configure(staff.owner, **moved)

    assert "Publish the two together" in refusal(publish_now, staff.admin, "shop-key")
    assert "Publish the two together" in refusal(publish_now, staff.admin, "shop")
    assert [review.concerns for review in reviews_of(waiting())] == [[], []]
    assert secrets.read_secret(Credential.objects.get()) == cast.SHOP_SECRET
    publish_now(staff.admin)
    assert Credential.objects.get().addresses == [DEPOT_URL]


@pytest.mark.parametrize(
    ("who", "sections"),
    [
        ("owner", {"capabilities": [cast.query_order(retries=10)]}),
        ("admin", {"capabilities": [cast.query_order(timeout_ms=5)]}),
        ("admin", {"services": [cast.http_service("shop", DEPOT_URL, team="care")]}),
    ],
)
def test_what_changed_after_the_page_was_opened_is_not_published(staff, who, sections):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])
    page = opened()

    cast.configure(getattr(staff, who), **sections)

    assert "changed since you opened it" in refusal(publish, staff.admin, page)
    assert Capability.objects.get(name="query_order").retries == 2


def test_nor_is_what_changed_while_the_lock_was_waited_for(staff, monkeypatch):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])

    def after_the_owner():
        cast.configure(staff.owner, capabilities=[cast.query_order(retries=10)])
        return changing_registry()

    monkeypatch.setattr(publishing, "changing_registry", after_the_owner)

    assert "changed since you opened it" in refusal(publish_now, staff.admin)
    assert Capability.objects.get(name="query_order").retries == 2


def test_publishing_gives_up_if_someone_always_comes_in_between(staff, monkeypatch):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])

    def after_someone():
        refresh_everywhere("someone")
        return changing_registry()

    monkeypatch.setattr(publishing, "changing_registry", after_someone)

    assert "try again" in refusal(publish_now, staff.admin)
    assert (Capability.objects.get(name="query_order").retries, len(waiting())) == (2, 1)


def propose_around(staff, meanwhile, tool):
    """The owner's write, with another that comes after it is prepared and before it has the lock."""

    def lock():
        meanwhile()
        return changing_registry()

    return apply_changes(staff.owner, list(items_of({"capabilities": [tool]})), lock=lock)


def test_an_owner_who_loses_the_service_while_waiting_for_the_lock_proposes_nothing(staff):
    def hand_over():
        cast.configure(services=[cast.http_service("shop", SHOP_URL, team="field")])

    assert "is taken" in refusal(propose_around, staff, hand_over, cast.query_order(retries=9))
    assert not Proposal.objects.exists()


def test_two_owners_who_propose_one_new_tool_at_once_leave_one_proposal_in_review(staff):
    def teammate():
        cast.configure(staff.publisher, capabilities=[cast.query_order(name="find_order", retries=3)])

    outcome = propose_around(staff, teammate, cast.query_order(name="find_order", retries=4))

    (proposal,) = waiting()
    assert (proposal.pk, proposal.document["retries"]) == (outcome.proposals[0].id, 4)
    assert proposal.authors == ["petra", "olga"]


def test_publishing_a_capability_reloads_nothing_else(staff):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])
    before = current_snapshot()

    publish_now(staff.admin)

    assert current_snapshot().capabilities["query_order"].retries == 9
    assert current_snapshot().services is before.services


def test_a_second_name_is_pointed_out_on_another_service_at_the_same_server(staff):
    cast.configure(rules=[CAP], services=[cast.http_service("till", f"{SHOP_URL}/", team="care")])

    cast.configure(
        staff.owner, capabilities=[cast.refund_order(name="pay", endpoint_config=REFUNDS | {"service": "till"})]
    )

    assert "refund_order has: rule refund-cap" in concerns()


def test_publishing_keeps_an_admins_later_change_to_other_fields(staff):
    cast.configure(staff.owner, capabilities=[cast.refund_order(retries=9)])
    cast.configure(staff.admin, capabilities=[cast.refund_order(requires_approval=True)])

    publish_now(staff.publisher)

    row = Capability.objects.get(name="refund_order")
    assert (row.retries, row.requires_approval) == (9, True)


def test_a_field_that_both_changed_goes_back_to_the_owner(staff):
    for author, retries in ((staff.owner, 9), (staff.admin, 0)):
        cast.configure(author, capabilities=[cast.query_order(retries=retries)])

    assert "Someone has changed Retries" in refusal(publish_now, staff.admin)
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])
    assert len(publish_now(staff.admin).changes) == 1


def test_a_publisher_publishes_capabilities_of_their_service_and_nothing_else(staff):
    cast.configure(staff.owner, **depot())
    cast.configure(
        staff.owner,
        services=[cast.http_service("shop", DEPOT_URL)],
        credentials=[cast.shop_key(secret="another-secret")],
        capabilities=[cast.query_order(retries=9)],
    )

    for name in ("shop", "shop-key", "depot", "query_parcel"):
        assert "not yours" in refusal(publish_now, staff.publisher, name)
    for author in (staff.owner, staff.outsider):
        assert "not yours" in refusal(publish_now, author, "query_order")
        assert "not yours" in refusal(request_changes, author, opened("query_order"), "No.")
    assert len(publish_now(staff.publisher, "query_order").changes) == 1
    assert Service.objects.get().config["base_url"] == SHOP_URL


@pytest.mark.parametrize(
    "change",
    [{"requires_approval": None}, {"permission_required": "open"}, {"endpoint_config": REFUNDS | {"path": "/pay"}}],
)
def test_a_publisher_does_not_publish_their_own_weakening(staff, change):
    cast.configure(capabilities=[cast.refund_order(requires_approval=True)])
    entry = {name: value for name, value in (cast.refund_order(requires_approval=True) | change).items() if value}
    cast.configure(staff.publisher, capabilities=[entry])
    # A teammate's edit on top does not make it theirs alone.
    cast.configure(staff.owner, capabilities=[entry | {"retries": 1}])

    assert "Someone else must publish" in refusal(publish_now, staff.publisher)
    assert len(publish_now(staff.admin).changes) == 1


JOB = {"poll": {"method": "POST", "path": "/pay/{id}"}, "params": {"id": "id"}, "done_when": "true"}


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"action": "read"}, "registered as “read”"),
        ({"action": "execute"}, "registered as “execute”"),
        ({"endpoint_config": {"service": "shop", "path": "/pay", "query": {"_method": "POST"}}}, "as “read”"),
        ({"endpoint_config": {"service": "shop", "path": "/pay", "job": JOB}}, "Its job is polled"),
        ({"idempotent": True}, "marked idempotent"),
        ({"sensitivity": "public"}, "lowered from internal to public"),
    ],
)
def test_only_an_admin_who_is_told_publishes_a_write_in_disguise(staff, fields, shown):
    entry = cast.refund_order(name="pay", endpoint_config=REFUNDS | {"path": "/pay"}) | fields
    cast.configure(staff.owner, capabilities=[entry])

    assert shown in concerns()
    assert "Only an admin" in refusal(publish_now, staff.publisher)
    assert len(publish_now(staff.admin).changes) == 1


def test_a_sql_read_raises_no_concern(staff):
    database = {"name": "db", "adapter": "sql", "config": {"url": "postgresql://127.0.0.1:9/stock"}}
    read = {"name": "count", "action": "read", "endpoint_config": {"service": "db", "statement": "SELECT 1"}}
    cast.configure(staff.owner, services=[database], capabilities=[read])

    assert [review.concerns for review in reviews_of(waiting())] == [[], []]


@pytest.mark.parametrize(
    ("path", "guard", "shown"),
    [
        ("/refunds", {"rules": [CAP]}, "rule refund-cap"),
        ("/refunds;x", {"capabilities": [cast.refund_order(state="disabled")]}, "the state disabled"),
        ("/Refunds/", {"capabilities": [cast.refund_order(requires_approval=True)]}, "approval"),
        ("/%72efunds", {"capabilities": [cast.refund_order(mask=["card"])]}, "masks"),
        ("/{order_id}", {"grants": [cast.grant(resource="shop/refund_order", effect="deny")]}, "grant “deny"),
    ],
)
def test_a_second_name_for_a_guarded_endpoint_is_pointed_out(staff, path, guard, shown):
    cast.configure(**guard)

    cast.configure(staff.owner, capabilities=[cast.refund_order(name="pay", endpoint_config=REFUNDS | {"path": path})])

    assert f"refund_order has: {shown}" in concerns()
    assert "Only an admin" in refusal(publish_now, staff.publisher)


def test_a_second_name_that_the_same_rule_covers_is_not(staff):
    cast.configure(rules=[CAP | {"capability": "refund_*"}])

    cast.configure(staff.owner, capabilities=[cast.refund_order(name="refund_again")])

    assert concerns() == ""


def test_requesting_changes_needs_a_reason_and_keeps_it(staff):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])

    assert "reason: Say why" in refusal(request_changes, staff.admin, opened(), " ")
    request_changes(staff.admin, opened(), "Too many.")

    assert list(Proposal.objects.values_list("status", "reason", "decided_by")) == [
        ("changes_requested", "Too many.", "ann")
    ]


@pytest.mark.parametrize(
    "route", [{"method": "HEAD", "path": "/orders/1"}, {"job": JOB | {"poll": {"path": "/orders/{id}"}}}]
)
def test_a_head_or_a_poll_of_a_guarded_read_is_pointed_out(staff, route):
    cast.configure(capabilities=[cast.query_order(mask=["card"])])
    entry = cast.query_order(name="peek", endpoint_config={"service": "shop", "path": "/x"} | route)
    cast.configure(staff.owner, capabilities=[entry])

    assert "query_order has: masks" in concerns()


def test_a_publisher_publishes_their_own_request_only_if_it_reads_an_unguarded_service(staff):
    read = cast.query_order(name="peek", endpoint_config={"service": "shop", "path": "/x"})
    write = cast.refund_order(name="pay", endpoint_config=REFUNDS | {"path": "/y"})
    cast.configure(staff.publisher, capabilities=[read, read | {"name": "peek_again"}, write])

    assert "Someone else must publish" in refusal(publish_now, staff.publisher, "pay")
    assert len(publish_now(staff.publisher, "peek").changes) == 1
    cast.configure(rules=[CAP])
    assert "Someone else must publish" in refusal(publish_now, staff.publisher, "peek_again")
    assert len(publish_now(staff.admin).changes) == 2


def test_a_second_name_is_judged_by_the_other_tool_as_it_is_now(staff):
    cast.configure(staff.owner, capabilities=[cast.refund_order(name="pay")])
    assert concerns() == ""

    cast.configure(capabilities=[cast.refund_order(requires_approval=True)])
    assert "refund_order has: approval" in concerns()

    cast.configure(capabilities=[cast.refund_order(requires_approval=True, endpoint_config=REFUNDS | {"path": "/x"})])
    assert concerns() == ""
