import random
from contextlib import suppress

import pytest

from audit.models import Delivery, Entry
from reach_base.problems import InvalidInput
from registry.credentials.secrets import read_secret
from registry.lifecycle import authoring, bulk
from registry.lifecycle.publishing import publish, request_changes
from registry.lifecycle.review import reviews_of
from registry.lifecycle.stages import standings
from registry.manifests.files import export_manifest, items_of
from registry.manifests.kinds import KINDS
from registry.models import Capability, Credential, Grant, Proposal, Service
from registry.proposals import entries, proposed_secrets
from registry.proposals.scope import visible_proposals
from routing.search.learning.examples import add_example
from tests.support import cast
from tests.support.teams import DEPOT_URL, NEW_SECRET, SHOP_URL, depot, opened, publish_now, refusal, waiting


def items(**sections):
    return list(items_of(sections))


def statuses():
    return dict(entries.open_proposals().values_list("name", "status"))


def ids(*names):
    return list(entries.open_proposals().filter(name__in=names).values_list("pk", flat=True))


def standing(author, name):
    return standings(author.person, [name]).get(name)


def drafted_depot():
    sections = depot()
    sections["capabilities"][0]["state"] = "draft"
    return items(**sections)


def test_a_draft_is_private_until_it_is_sent_and_is_live_once_published(staff):
    cast.configure(channels=[{"name": "ops", "type": "slack", "url": f"{SHOP_URL}/hook", "events": ["reviews"]}])
    authoring.save_draft(staff.owner, drafted_depot())

    assert standing(staff.publisher, "query_parcel").stage == "draft"
    for person in (staff.admin.person, staff.outsider.person, cast.person("audrey", "auditor")):
        assert (list(visible_proposals(person)), standings(person, ["query_parcel"])) == ([], {})
    assert not Delivery.objects.exists() and not Entry.objects.filter(subject__contains="proposal").exists()
    assert "not yours" in refusal(publish, staff.admin, dict.fromkeys(ids("depot"), ""))
    assert "not yours" in refusal(authoring.send_saved, staff.admin, ids("depot"))

    authoring.send_saved(staff.owner, ids("query_parcel"))
    assert statuses() == dict.fromkeys(["depot", "depot-key", "query_parcel"], "pending")
    assert (standing(staff.admin, "query_parcel").stage, Delivery.objects.count()) == ("in_review", 1)

    publish_now(staff.admin)
    assert (standing(staff.owner, "query_parcel").stage, standing(staff.owner, "query_parcel").waits_for) == (
        "live",
        [],
    )


def test_requested_changes_bring_everything_back_with_its_secret(staff):
    authoring.send_for_review(staff.owner, drafted_depot())

    back = request_changes(staff.admin, ids("depot"), "Use the internal address.")

    assert len(back) == 3 and set(statuses().values()) == {"changes_requested"}
    assert "Use the internal address." in standing(staff.owner, "query_parcel").waits_for[0]
    tool = entries.working_entry(KINDS["capabilities"], "query_parcel") | {"description": "Unsent."}
    authoring.save_draft(staff.owner, items(capabilities=[tool]))
    assert standing(staff.owner, "query_parcel").stage == "changes_requested"
    assert standing(staff.admin, "query_parcel") is None
    authoring.send_saved(staff.owner, ids("query_parcel"))
    publish_now(staff.admin)
    assert read_secret(Credential.objects.get(name="depot-key")) == NEW_SECRET


def test_withdrawing_a_service_takes_its_parts_out_of_review_and_loses_nothing(staff):
    cast.configure(staff.owner, **depot())

    assert "not yours" in refusal(authoring.withdraw, staff.outsider, ids("depot"))
    assert len(authoring.withdraw(staff.owner, ids("depot"))) == 3

    assert set(statuses().values()) == {"draft"}
    assert proposed_secrets.decrypt_secrets(Proposal.objects.get(name="depot-key")) == {"secret": NEW_SECRET}


@pytest.mark.parametrize("who", ["owner", "admin"])
def test_an_example_takes_effect_and_the_change_keeps_waiting(staff, who):
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9, examples=["proposed"])])

    add_example(getattr(staff, who).person, "query_order", "where is it")

    assert Capability.objects.get(name="query_order").examples == ["where is it"]
    publish_now(staff.admin)
    row = Capability.objects.get(name="query_order")
    assert (row.retries, row.examples) == (9, ["proposed", "where is it"])


def test_a_draft_of_wording_waits_until_it_is_sent_and_then_needs_no_review(staff):
    authoring.save_draft(staff.owner, items(capabilities=[cast.query_order(description="Better.")]))
    assert (standing(staff.owner, "query_order").stage, standing(staff.owner, "query_order").change) == (
        "live",
        "draft",
    )
    assert Capability.objects.get(name="query_order").description != "Better."

    authoring.send_saved(staff.owner, ids("query_order"))

    assert (Capability.objects.get(name="query_order").description, statuses()) == ("Better.", {})


def test_an_entry_from_a_program_loses_no_draft(staff):
    authoring.save_draft(staff.owner, items(capabilities=[cast.query_order(timeout_ms=77)]))

    cast.configure(staff.publisher, capabilities=[cast.query_order()])
    assert statuses() == {"query_order": "draft"}
    assert "can be restored" in cast.configure(staff.publisher, capabilities=[cast.query_order(retries=9)]).notes[0]
    replaced = Proposal.objects.get(status="withdrawn").pk
    assert "is open" in refusal(authoring.restore, staff.owner, replaced)
    publish_now(staff.admin)
    assert "not yours" in refusal(authoring.restore, staff.outsider, replaced)

    (draft,) = authoring.restore(staff.owner, replaced).drafts
    assert (draft.after["timeout_ms"], draft.after["retries"]) == (77, 9)


def test_an_admins_edit_marks_the_proposal_that_it_blocks_until_it_is_undone(staff):
    cast.configure(
        staff.owner, capabilities=[cast.query_order(retries=9)], credentials=[cast.shop_key(secret="new-one")]
    )

    moved = cast.http_service("shop", DEPOT_URL, team="care")
    cast.configure(staff.admin, capabilities=[cast.query_order(retries=0)], services=[moved])

    assert "Someone has changed Retries" in standing(staff.owner, "query_order").waits_for[0]
    assert waiting("shop-key")[0].blocked_fields == ["secret"]
    assert "Someone has changed" in bulk.edit_tools(staff.owner, ["query_order"], {"state": "disabled"}).refusals[0]
    cast.configure(staff.admin, capabilities=[cast.query_order()])
    assert waiting("query_order")[0].blocked_fields == []


def test_a_tool_whose_service_is_off_is_disabled(staff):
    cast.configure(services=[cast.http_service("shop", SHOP_URL, team="care", enabled=False)])

    found = standing(staff.owner, "query_order")

    assert found.stage == "disabled" and "service shop is switched on" in found.waits_for[0]


def test_an_entry_that_says_draft_stays_one_and_its_reviewer_is_told(staff):
    cast.configure(staff.owner, capabilities=[cast.query_order(name="peek", state="draft")])

    assert "no agent can call it" in reviews_of(waiting())[0].concerns[-1].text
    publish_now(staff.admin)

    assert standing(staff.owner, "peek").stage == "draft"


def test_publishing_and_granting_are_one_step_that_only_an_admin_takes(staff):
    cast.configure(staff.owner, capabilities=[cast.query_order(name="peek")])
    before = export_manifest()

    assert "only an admin" in refusal(publish, staff.publisher, opened(), ["support"])
    assert "no agent named 'nobody'" in refusal(publish, staff.admin, opened(), ["support", "nobody"])
    assert export_manifest() == before

    publish(staff.admin, opened(), ["stranger"])
    assert Grant.objects.values_list("action", "resource").get(subject="stranger") == ("read", "shop/peek")


def test_a_bulk_edit_does_what_it_can_and_names_the_rest(staff):
    cast.configure(
        services=[cast.http_service("van", DEPOT_URL, team="field")],
        capabilities=[{"name": "find_van", "endpoint_config": {"service": "van", "path": "/"}}],
    )
    authoring.save_draft(staff.owner, drafted_depot())
    names = ["find_van", "query_order", "query_parcel"]

    tally = bulk.edit_tools(staff.owner, names, {"sensitivity": "financial"})

    assert len(tally.refusals) == 1 and "find_van" in tally.refusals[0]
    assert (statuses()["query_order"], statuses()["query_parcel"]) == ("pending", "draft")
    assert not Capability.objects.filter(sensitivity="financial").exists()
    assert "only an admin" in bulk.edit_tools(staff.owner, ["refund_order"], {"requires_approval": False}).refusals[0]


def test_an_admin_amends_what_is_in_review_and_must_then_look_again(staff):
    cast.configure(staff.owner, **depot())
    page = opened()

    assert "only an admin" in refusal(bulk.amend_proposals, staff.publisher, ["query_parcel"], {"retries": 0})
    assert bulk.amend_proposals(staff.admin, ["query_parcel"], {"retries": -1}).refusals
    bulk.amend_proposals(staff.admin, ["query_parcel"], {"requires_approval": True})

    assert "changed since you opened it" in refusal(publish, staff.admin, page)
    publish_now(staff.admin)
    assert Capability.objects.get(name="query_parcel").requires_approval is True


@pytest.mark.parametrize("seed", range(3))
def test_in_any_order_of_steps_the_queue_can_be_read_and_no_work_is_lost(staff, seed):
    chance, names = random.Random(seed), ["depot", "depot-key", "query_parcel"]
    authoring.save_draft(staff.owner, drafted_depot())
    steps = [
        lambda name: authoring.send_saved(staff.owner, ids(name)),
        lambda name: authoring.withdraw(staff.owner, ids(name)),
        lambda name: request_changes(staff.admin, ids(name), "No."),
        lambda name: authoring.save_draft(staff.owner, items(services=depot()["services"])),
        lambda name: bulk.edit_tools(staff.owner, ["query_parcel"], {"retries": chance.randrange(5)}),
    ]

    for _ in range(25):
        with suppress(InvalidInput):
            chance.choice(steps)(chance.choice(names))
        assert sorted(statuses()) == names
        assert all(review.proposal.private is False and not review.obstacles for review in reviews_of(waiting()))

    authoring.send_saved(staff.owner, ids(*names))
    publish_now(staff.admin)
    assert Service.objects.get(name="depot").credentials.count() == 1
