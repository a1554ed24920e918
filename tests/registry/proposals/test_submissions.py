import pytest

from audit.models import Delivery, Entry
from registry.changes import apply_changes
from registry.lifecycle.authoring import discard
from registry.manifests.files import export_manifest, items_of
from registry.models import Capability, Credential, Proposal, Service
from registry.proposals import proposed_secrets
from registry.proposals.scope import may_fetch, visible_proposals
from registry.version import current_version
from tests.support import cast
from tests.support.teams import DEPOT_URL, NEW_SECRET, SHOP_URL, depot, publish_now, refusal, waiting


def test_wording_takes_effect_alone_but_waits_with_any_other_change(staff):
    cast.configure(staff.owner, capabilities=[cast.query_order(description="Better.", tags=["a"])])
    outcome = cast.configure(staff.owner, capabilities=[cast.query_order(description="Retried.", retries=9)])

    row = Capability.objects.get(name="query_order")
    assert (row.description, row.tags, row.retries, outcome.changes) == ("Better.", ["a"], 2, [])
    publish_now(staff.admin)
    row.refresh_from_db()
    assert (row.description, row.retries) == ("Retried.", 9)


def test_tags_that_a_rule_reads_wait_too(staff):
    rule = {"name": "money", "when": "'money' in capability.tags", "effect": "deny"}
    cast.configure(capabilities=[cast.refund_order(tags=["money"])], rules=[rule])

    outcome = cast.configure(staff.publisher, capabilities=[cast.refund_order()])

    assert (outcome.changes, len(outcome.proposals)) == ([], 1)
    assert "Someone else must publish" in refusal(publish_now, staff.publisher)


def test_a_new_service_with_all_its_parts_changes_nothing_live(staff):
    before = export_manifest()

    for section, entries in depot().items():
        assert len(cast.configure(staff.owner, **{section: entries}).proposals) == 1

    assert export_manifest() == before
    assert waiting("depot")[0].document["team"] == "care"
    assert NEW_SECRET not in str([list(Proposal.objects.values()), list(Entry.objects.values())])


def test_asking_again_changes_nothing_before_or_after_publishing(staff):
    cast.configure(staff.owner, **depot())
    version = current_version()

    assert [each.fresh for each in cast.configure(staff.owner, **depot()).proposals] == [False] * 3
    assert current_version() == version

    publish_now(staff.admin)
    outcome = cast.configure(staff.owner, **depot())
    assert (outcome.changes, outcome.proposals) == ([], [])


def test_a_proposal_is_validated_like_a_write(staff):
    broken = depot()
    broken["capabilities"][0]["endpoint_config"]["path"] = "/orders/{nothing}"

    assert "capabilities[0].endpoint_config.path" in refusal(cast.configure, staff.owner, **broken)
    assert not apply_changes(staff.owner, list(items_of(depot())), dry_run=True).changes
    assert waiting() == []


def test_a_later_edit_replaces_the_pending_one_and_asking_for_what_is_live_withdraws_it(staff):
    for retries in (5, 6):
        cast.configure(staff.owner, capabilities=[cast.query_order(retries=retries)])
    assert [each.document["retries"] for each in waiting()] == [6]

    assert "withdrawn" in cast.configure(staff.owner, capabilities=[cast.query_order()]).notes[0]
    assert waiting() == []


def test_a_pending_secret_outlives_an_edit_but_not_a_move(staff):
    cast.configure(staff.owner, **depot())
    keyless = {name: value for name, value in depot()["credentials"][0].items() if name != "secret"}

    cast.configure(staff.publisher, credentials=[keyless | {"description": "Reworded."}])
    assert proposed_secrets.decrypt_secrets(waiting("depot-key")[0]) == {"secret": NEW_SECRET}

    cast.configure(staff.publisher, services=[cast.http_service("depot", "http://127.0.0.1:11")])
    assert "must be given again" in refusal(cast.configure, staff.publisher, credentials=[keyless])
    assert "given for another address" in refusal(publish_now, staff.admin)


def test_a_pending_secret_cannot_be_read_for_other_addresses(staff):
    cast.configure(staff.owner, **depot())

    Proposal.objects.filter(name="depot-key").update(addresses=["http://127.0.0.1:11"])

    assert proposed_secrets.decrypt_secrets(waiting("depot-key")[0]) == {}


def test_what_is_for_admins_cannot_even_be_proposed(staff):
    for sections in (
        {"grants": [cast.grant("stranger")]},
        {"rules": [{"name": "open", "when": "false", "effect": "deny"}]},
        {"agents": [{"name": "mine"}]},
        {"teams": [{"name": "field", "members": ["olga"]}]},
        {"end_users": [{"user_id": "u1"}]},
        {"capabilities": [cast.refund_order(approvers=["olga"])]},
        {"capabilities": [cast.refund_order(quorum=2)]},
        {"capabilities": [cast.refund_order(requires_approval=False)]},
        {"services": [cast.http_service("shop", SHOP_URL, publishers=["olga"])]},
        {"services": [cast.http_service("shop", SHOP_URL, credentials_by="agent")]},
        {"services": [cast.http_service("shop", SHOP_URL, team="field")]},
        {"credentials": [cast.shop_key(mapped_to=["support"])]},
        {"credentials": [{"name": "k", "service": "shop", "type": "bearer", "secret_env": "HOME"}]},
        {"credentials": [{"name": "k", "service": "shop", "type": "bearer", "secret_file": "/srv/key"}]},
    ):
        assert "only an admin" in refusal(cast.configure, staff.owner, **sections), sections
    assert waiting() == []


def test_a_channel_hears_of_a_proposal_once(staff):
    cast.configure(channels=[{"name": "ops", "type": "slack", "url": f"{SHOP_URL}/hook", "events": ["reviews"]}])

    for _ in range(2):
        cast.configure(staff.owner, **depot())

    assert list(Delivery.objects.values_list("channel", "event")) == [("ops", "review.requested")]


def test_an_owner_cannot_name_the_hosts_files_or_another_team(staff, tmp_path):
    database = {"name": "db", "adapter": "sql", "config": {"url": f"sqlite:///{tmp_path}/x.db"}}
    theirs = cast.http_service("depot", DEPOT_URL, team="field")

    assert "only `reach apply`" in refusal(cast.configure, staff.owner, services=[database])
    assert refusal(cast.configure, staff.owner, services=[theirs]).endswith("must be one of your teams: care")


def test_what_an_admin_set_stays_when_an_owner_leaves_it_out(staff):
    cast.configure(capabilities=[cast.refund_order(approvers=["ann"], quorum=2)])

    outcome = cast.configure(
        staff.owner, capabilities=[cast.refund_order()], services=[cast.http_service("shop", SHOP_URL)]
    )

    assert (outcome.changes, outcome.proposals) == ([], [])


def test_another_teams_names_are_taken_whether_live_or_pending(staff):
    cast.configure(staff.owner, **depot())
    cast.configure(staff.outsider, services=[cast.http_service("van", DEPOT_URL)])
    route = {"service": "van", "path": "/orders/{order_id}"}

    for sections in (
        *({"services": [cast.http_service(name, DEPOT_URL)]} for name in ("shop", "depot")),
        *({"credentials": [cast.shop_key(name=name, service="van")]} for name in ("shop-key", "depot-key")),
        *({"capabilities": [cast.query_order(name=n, endpoint_config=route)]} for n in ("query_order", "query_parcel")),
        {"delete": Capability.objects.all()},
    ):
        assert "name: is taken" in refusal(cast.configure, staff.outsider, **sections)
    assert [each.name for each in visible_proposals(staff.outsider.person)] == ["van"]


@pytest.mark.parametrize(
    ("service", "tool"), [("shop", "query_order"), ("shopp", "query_ordr"), ("depot", "query_parcel")]
)
def test_another_teams_things_are_as_good_as_absent(staff, service, tool):
    cast.configure(staff.owner, **depot())
    cast.configure(staff.outsider, services=[cast.http_service("van", DEPOT_URL)])
    mine = {"name": "mine", "endpoint_config": {"service": "van", "path": "/"}}

    for sections, ending in (
        (
            {"capabilities": [mine | {"endpoint_config": {"service": service, "path": "/"}}]},
            f"service named '{service}'",
        ),
        ({"credentials": [cast.shop_key(name="mine", service=service)]}, f"service named '{service}'"),
        ({"capabilities": [mine | {"fallback": {"capability": tool}}]}, f"capability named '{tool}'"),
    ):
        assert refusal(cast.configure, staff.outsider, **sections).endswith(f"there is no {ending}")


def test_a_refused_deletion_does_not_name_another_teams_capability(staff):
    route = {"service": "van", "path": "/"}
    cast.configure(
        services=[cast.http_service("van", DEPOT_URL, team="field")],
        capabilities=[{"name": "find_van", "endpoint_config": route, "fallback": {"capability": "query_order"}}],
    )

    message = refusal(cast.configure, staff.owner, delete=Capability.objects.filter(name="query_order"))

    assert message == "a capability that only an admin may change would break"


def test_a_service_and_its_parts_are_deleted_once_that_is_published(staff):
    for model in (Capability, Credential, Service):
        cast.configure(staff.owner, delete=model.objects.all())
    assert Capability.objects.count() == 2

    publish_now(staff.admin)

    assert not Service.objects.exists()


def test_discarding_a_new_service_ends_what_was_built_on_it(staff):
    cast.configure(staff.owner, **depot())
    ids = [waiting("depot")[0].pk]

    assert "not yours" in refusal(discard, staff.outsider, ids)
    assert len(discard(staff.owner, ids)) == 3

    assert waiting() == []
    assert not any(each.sealed_secrets for each in Proposal.objects.all())


def test_handing_a_service_over_ends_its_old_teams_proposals(staff):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])

    cast.configure(services=[cast.http_service("shop", SHOP_URL, team="field")])

    assert waiting() == []
    assert len(cast.configure(staff.outsider, capabilities=[cast.query_order(retries=1)]).proposals) == 1


def test_an_owner_imports_only_from_accepted_addresses(staff):
    cast.configure(staff.owner, **depot())
    urls = [f"{SHOP_URL}/../openapi.json", f"{DEPOT_URL}/openapi.json", "ftp://127.0.0.1/x"]

    def allowed(author):
        return [may_fetch(author, url) for url in urls]

    assert allowed(staff.admin) == [True, True, False]
    assert allowed(staff.owner) == [True, False, False]
    publish_now(staff.admin, "depot")
    assert allowed(staff.owner) == [True, True, False]
    assert allowed(staff.outsider) == [False] * 3
