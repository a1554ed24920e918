import re

import pytest

from reach_base.pages.display import page_url
from registry.manifests.files import export_manifest
from registry.models import Capability, Proposal, Service
from registry.proposals import proposed_secrets
from tests.reach_site.console.visitor import Visitor, errors, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.teams import DEPOT_URL, NEW_SECRET, SHOP_URL, depot, publish_now, waiting

QUEUE = "/admin/reviews/"
pytestmark = pytest.mark.usefixtures("staff")


def choices(page):
    return re.findall(r'name="chosen" value="([^"]+)"', page)


def query_order():
    return Capability.objects.get(name="query_order")


def test_an_admin_sees_what_is_at_stake_and_publishes_several_at_once(staff, page):
    rule = {"name": "no-parcels", "capability": "query_*", "when": "agent.name == 'x'", "effect": "deny"}
    cast.configure(grants=[cast.grant(action="read", resource="*/*")], rules=[rule])
    cast.configure(staff.owner, **depot())
    cast.configure(staff.owner, capabilities=[cast.refund_order(action="read")])
    log_in_as_new(page, "ann", "admin")

    page.get_by_role("link", name="4 proposals are waiting for review").click()
    text = page.locator("#proposals").inner_text()
    for shown in (
        f"You accept\n{DEPOT_URL}",
        "Gain access: support",
        "Rule no-parcels may deny",
        "registered as “read”",
    ):
        assert shown in text
    assert NEW_SECRET not in page.content()
    page.get_by_role("button", name="Publish the 3 that have no warning").click()
    page.get_by_label("Capability refund_order").check()
    page.get_by_label("Reason").fill("A refund is a <b>write</b>.")
    page.get_by_role("button", name="Request changes to ticked").click()
    page.get_by_text("Nothing is waiting").wait_for()

    assert dict(Capability.objects.values_list("name", "action")) == {
        "query_order": "read",
        "query_parcel": "read",
        "refund_order": "write",
    }
    assert "A refund is a &lt;b&gt;write&lt;/b&gt;." in Visitor("olga", "owner").read(page_url(Proposal, "changelist"))


def test_the_queue_shows_a_long_value_whole_and_hidden_characters_plainly(staff):
    route = {"service": "shop", "path": "/a", "query": {"q": "x" * 500 + "\u202eend"}}
    cast.configure(staff.owner, capabilities=[{"name": "find", "endpoint_config": route}])

    page = Visitor("ann", "admin").read(QUEUE)

    assert "x" * 500 in page
    assert "\u202e" not in page


def test_a_page_that_has_gone_stale_publishes_nothing_and_loses_its_tick(staff):
    admin = Visitor("ann", "admin")
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=3)])
    chosen = choices(admin.read(QUEUE))
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])

    page = admin.send(QUEUE, chosen=chosen, publish="").text

    assert "changed since you opened it" in page
    assert not re.search(r'name="chosen"[^>]* checked', page)
    assert query_order().retries == 2
    assert admin.send(QUEUE, chosen="1:x", publish="").status_code == 400


def test_a_publisher_gets_their_services_capabilities_and_others_no_queue(staff):
    cast.configure(staff.owner, **depot())
    cast.configure(staff.owner, capabilities=[cast.query_order(retries=9)])
    everything = choices(Visitor("ann", "admin").read(QUEUE))
    publisher = Visitor("petra", "owner")

    for person in (Visitor("olga", "owner"), Visitor("audrey", "auditor")):
        assert (person.get(QUEUE).status_code, person.send(QUEUE, chosen=everything, publish="").status_code) == (
            403,
            403,
        )
    assert "not yours" in publisher.send(QUEUE, chosen=everything, publish="").text
    assert "Published 1 proposal." in publisher.send(QUEUE, chosen=choices(publisher.read(QUEUE)), publish="").text
    assert (query_order().retries, len(waiting())) == (9, 3)


def test_an_owners_form_builds_on_what_is_pending():
    owner = Visitor("olga", "owner")
    stale = owner.open_form(url(query_order()))

    assert "Sent for review" in owner.submit(url(query_order()), retries="9", requires_approval="True").text
    assert "Proposed: Retries, Needs approval." in owner.read(url(query_order()))
    assert "meanwhile" in owner.submit(url(query_order()), stale, timeout_ms="1").text
    owner.submit(url(query_order()), cost="2.5", description="Better.", quorum="3")

    entry = waiting()[0].document
    assert [entry[name] for name in ("retries", "requires_approval", "quorum")] == [9, True, 1]
    assert entry["cost"] == 2.5
    assert (entry["description"], query_order().description) == ("Better.", cast.query_order()["description"])
    owner.send(url(waiting()[0], "withdraw"))
    assert waiting() == []


def test_an_owner_adds_a_service_and_its_credential_and_edits_them_while_pending():
    owner, add = Visitor("olga", "owner"), "/admin/register/services/depot/credential/"
    service = {"name": "depot", "config.base_url": DEPOT_URL}

    owner.submit("/admin/register/new/http/", **service)
    owner.submit(f"{add}?type=bearer", secret=NEW_SECRET, finish="1")
    assert "taken" in errors(owner.submit("/admin/register/new/http/", **service))["name"]
    assert NEW_SECRET not in owner.read(add) + owner.read(url(waiting("depot-key")[0]))
    owner.submit(add, access="read")

    (proposal,) = waiting("depot-key")
    assert (proposal.document["access"], proposed_secrets.decrypt_secrets(proposal)) == ("read", {"secret": NEW_SECRET})


def test_an_owners_deletion_waits():
    owner, before = Visitor("olga", "owner"), export_manifest()

    assert "This is sent for review" in owner.read(url(query_order(), "delete"))
    assert waiting() == []
    owner.send(url(query_order(), "delete"))

    assert ([each.document for each in waiting()], export_manifest()) == ([None], before)
    assert "Lose access:</strong> support" in Visitor("ann", "admin").read(QUEUE)


def test_an_admin_sets_the_guards_fields_and_they_survive_another_edit():
    admin, shop = Visitor("ann", "admin"), url(Service.objects.get())

    admin.submit(shop, health_check="{}", limits="running: 5")
    admin.submit(shop, description="Ours.")

    assert Service.objects.values_list("health_check", "limits").get() == ({}, {"running": 5})
    assert "success_when" in admin.read(url(query_order()))


def test_a_rollback_is_a_new_version_and_an_owners_waits(staff):
    cast.configure(capabilities=[cast.query_order(retries=9, approvers=["ann"])])
    back = url(query_order(), "versions") + "?from=2&to=1"
    admin = Visitor("ann", "admin")
    assert "<del>9</del></td>" in admin.read(back)
    assert Visitor("audrey", "auditor").send(back).status_code == 403

    Visitor("olga", "owner").send(back)
    assert query_order().retries == 9
    publish_now(staff.admin)
    assert query_order().versions.first().document == cast.query_order(action="read", approvers=["ann"])

    assert "changed since you opened" in admin.send(back).text
    admin.send(back.replace("from=2", "from=3"))
    assert query_order().versions.get(number=4).document == query_order().versions.get(number=1).document


def test_an_owner_sees_no_version_that_led_to_another_teams_service():
    route = {"service": "vault", "path": "/orders/{order_id}"}
    cast.configure(
        services=[cast.http_service("vault", SHOP_URL)], capabilities=[cast.query_order(endpoint_config=route)]
    )
    cast.configure(capabilities=[cast.query_order(retries=1)])
    owner, versions = Visitor("olga", "owner"), url(query_order(), "versions")

    assert "vault" not in owner.read(url(query_order())) + owner.read(versions)
    assert owner.send(f"{versions}?from=3&to=2").status_code == 404
