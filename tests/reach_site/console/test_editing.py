from decimal import Decimal

import pytest
from django.contrib import admin as django_admin
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext

from audit.models import Entry
from registry.credentials import secrets
from registry.manifests.files import export_manifest
from registry.manifests.kinds import kind_of
from registry.models import Agent, Capability, Credential, Grant, Key, Service, Team
from tests.reach_site.console.visitor import errors, fields_in, url
from tests.support import cast

pytestmark = pytest.mark.usefixtures("teams")
NEW_SECRET = "sk-new-0a1b2c3d4e5f"


def query_order():
    return Capability.objects.get(name="query_order")


def shop_key():
    return Credential.objects.get(name="shop-key")


def test_an_added_service_is_stored_and_audited_under_its_author(admin):
    config = '{"base_url": "http://127.0.0.1:9/crm"}'
    admin.submit("/admin/registry/service/add/", name="crm", adapter="http", team="care", config=config)
    service = Service.objects.get(name="crm")
    assert (service.config, service.team.name, service.enabled) == (
        {"base_url": "http://127.0.0.1:9/crm"},
        "care",
        True,
    )
    assert Entry.objects.get(subject="service crm").actor == "ann"
    assert "ann" in admin.read(url(service, "history"))


@pytest.mark.parametrize(
    ("changes", "field", "cause"),
    [
        ({"name": "shop"}, "name", "already exists"),
        ({"name": "two words"}, "name", "letters (A to Z), digits"),
        ({"description": "a\x00b"}, "description", "Null"),
        ({"config": "base_url: ["}, "config", "not valid YAML"),
        ({"config": "base_uri: http://127.0.0.1:9"}, "config", "did you mean 'base_url'"),
        ({"config": 'base_url: "\\0"'}, "config", "NUL"),
        ({"config": "a: 1\n---\nb: 2"}, "config", "one YAML document"),
        ({"config": "[1]"}, "config", "object"),
        ({"adapter": "sql", "config": "url: sqlite:////srv/stock.db"}, "config", "reach apply"),
        ({"team": "nobody"}, "team", "valid choice"),
    ],
)
def test_a_problem_appears_beside_its_field_and_the_input_is_kept(admin, changes, field, cause):
    before = export_manifest()
    typed = {
        "name": "crm",
        "description": "Typed with care",
        "adapter": "http",
        "config": "base_url: http://127.0.0.1:9",
    }
    response = admin.submit("/admin/registry/service/add/", **typed | changes)
    assert list(errors(response)) == [field]
    assert cause in errors(response)[field]
    assert (typed | changes)["description"] in response.text
    assert export_manifest() == before


def test_saving_any_form_untouched_changes_nothing(admin):
    schema = {"type": "object", "properties": {"order_id": {"type": "string", "enum": ["no", "007", "1e3"]}}}
    odd = cast.query_order(description="\n two\r\nlines \n", tags=[" a, b"], retries=0, input_schema=schema)
    odd["input_schema"]["required"] = ["order_id"]
    cast.configure(capabilities=[odd])
    entries = Entry.objects.count()
    for model in (Team, Service, Credential, Capability, Agent):
        for row in model.objects.all():
            assert "Nothing was changed" in admin.submit(url(row)).text, row
    assert Entry.objects.count() == entries


def test_names_and_adapters_cannot_be_changed(admin):
    admin.submit(url(Service.objects.get(name="shop")), name="store", adapter="sql", description="Edited", enabled=[])
    shop = Service.objects.get(description="Edited")
    assert (shop.name, shop.adapter, shop.enabled) == ("shop", "http", False)


def test_fields_that_a_form_does_not_show_survive(admin, monkeypatch):
    cast.configure(capabilities=[cast.query_order(retries=7, tags=["kept"])])
    page = django_admin.site.get_model_admin(Capability)
    monkeypatch.setattr(page, "fieldsets", ((None, {"fields": ("name", "description")}),))
    before = kind_of(Capability).document(query_order())
    admin.submit(url(query_order()), description="New")
    assert kind_of(Capability).document(query_order()) == before | {"description": "New"}


def test_a_stale_form_does_not_undo_another_change(admin):
    opened = admin.open_form(url(query_order()))
    cast.configure(capabilities=[cast.query_order(state="disabled")])
    response = admin.submit(url(query_order()), opened, description="My edit")
    assert "changed by someone else" in response.text
    assert "My edit" in response.text
    assert (query_order().state, query_order().description) == ("disabled", "Status of one order.")


def test_routes_and_exact_numbers_are_saved_and_versions_say_what_changed(admin):
    schema = "{type: object, properties: {amount: {type: number, maximum: 12345678901234567.10}}}"
    routes = "- {service: shop, path: /a}\r\n- {service: vault, path: /b}"
    response = admin.submit(url(query_order()), input_schema=schema, endpoint_config=routes.replace("vault", "vualt"))
    assert "[1].service: there is no service named 'vualt'" in errors(response)["endpoint_config"]
    admin.submit(url(query_order()), input_schema=schema, endpoint_config=routes, timeout_ms="500")
    assert [route.service.name for route in query_order().routes.all()] == ["shop", "vault"]
    assert query_order().input_schema["properties"]["amount"]["maximum"] == Decimal("12345678901234567.10")
    page = admin.read(url(query_order()))
    assert "maximum: 12345678901234567.10" in page
    assert "<strong>Version 2</strong> by ann" in page
    assert "Timeout (ms): <del>10000</del> → <ins>500</ins>" in page


def test_changing_get_to_post_makes_a_read_a_write(admin):
    admin.submit(url(query_order()), endpoint_config='{service: shop, method: POST, path: "/orders/{order_id}"}')
    assert query_order().action == "write"


def test_notes_are_shown_and_a_grant_is_added_once(admin):
    grant = {"subject": "stranger", "action": "read", "resource": "shop/refund_order"}
    assert "has no effect" in admin.submit("/admin/registry/grant/add/", **grant).text
    assert "already exists" in admin.submit("/admin/registry/grant/add/", **grant).text
    assert "no agent named" in errors(admin.submit("/admin/registry/grant/add/", **grant | {"subject": "x"}))["subject"]


def test_team_members_are_ticked(admin):
    team = Team.objects.get(name="care")
    admin.submit(url(team), members=["ann"])
    assert kind_of(Team).document(team)["members"] == ["ann"]


def test_the_confirmation_lists_what_goes_and_only_a_post_deletes(admin):
    key, agent = cast.agent_key("support"), Agent.objects.get(name="support")
    page = admin.read(url(agent, "delete"))
    assert "grant allow support * shop/*" in page
    assert f"key {key[:12]}" in page
    assert Grant.objects.exists()
    assert "Deleted agent support" in admin.submit(url(agent, "delete")).text
    assert not Grant.objects.exists()
    assert not Key.objects.exists()
    assert Entry.objects.filter(actor="ann", status="deleted").count() == 2


def test_a_service_in_use_says_why_it_cannot_be_deleted(admin):
    path = url(Service.objects.get(name="shop"), "delete")
    assert "still used by credential shop-key" in admin.read(path)
    assert "Cannot delete" in admin.send(path).text
    assert Service.objects.filter(name="shop").exists()


def test_deleting_several_asks_first_and_is_audited(admin):
    chosen = {"action": "delete_selected", "_selected_action": list(Agent.objects.values_list("pk", flat=True))}
    assert "agent stranger" in admin.send("/admin/registry/agent/", index=0, **chosen).text
    assert Agent.objects.count() == 2
    admin.send("/admin/registry/agent/", confirmed="", **chosen)
    assert not Agent.objects.exists()
    assert Entry.objects.filter(actor="ann", status="deleted", subject__startswith="agent").count() == 2


def test_a_secret_is_stored_and_never_shown(admin):
    refused = admin.submit(url(shop_key()), secret=NEW_SECRET, config="nmae: X-Key")
    assert errors(refused).keys() == {"config"}
    unfit = admin.submit(url(shop_key()), secret=NEW_SECRET + "é")
    saved = admin.submit(url(shop_key()), fields_in(refused.text), config=admin.open_form(url(shop_key()))["config"])
    assert secrets.read_secret(shop_key()) == NEW_SECRET
    pages = [refused.text, unfit.text, saved.text, admin.read(url(shop_key())), str(list(Entry.objects.values()))]
    assert not [page for page in pages if NEW_SECRET in page or cast.SHOP_SECRET in page]
    assert not LogEntry.objects.exists()


def test_a_blank_secret_keeps_the_stored_one_and_a_typed_one_replaces_a_variable(admin, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "from-the-host")
    cast.configure(credentials=[{"name": "shop-key", "service": "shop", "type": "bearer", "secret_env": "SHOP_KEY"}])
    admin.submit(url(shop_key()), description="Edited")
    key = shop_key()
    assert (key.description, key.secret_env, secrets.read_secret(key)) == ("Edited", "SHOP_KEY", "from-the-host")
    admin.submit(url(key), secret=NEW_SECRET)
    assert (shop_key().secret_env, secrets.read_secret(shop_key())) == ("", NEW_SECRET)


def test_a_credential_whose_service_moved_is_flagged_until_its_secret_is_given_again(admin):
    opened_before = admin.open_form(url(shop_key()))
    moved = admin.submit(url(shop_key().service), config="base_url: http://127.0.0.1:10")
    assert "unusable until its secret is given again" in moved.text
    assert "Service moved" in admin.read("/admin/registry/credential/")
    assert "shop-key needs its secret again" in admin.read("/admin/")
    assert "changed by someone else" in admin.submit(url(shop_key()), opened_before, secret=NEW_SECRET).text
    assert "Service moved" not in admin.submit(url(shop_key()), secret=NEW_SECRET).text


def test_users_text_stays_text(admin):
    admin.submit(url(query_order()), description="</textarea><script>net > 0; A && B")
    entry = Entry.objects.get(actor="ann", kind=Entry.Kind.CHANGE)
    for path in ("/admin/registry/capability/", url(query_order()), url(entry)):
        assert "&lt;/textarea&gt;&lt;script&gt;net &gt; 0; A &amp;&amp; B" in admin.read(path)
        assert "<script>net" not in admin.read(path)


def test_reading_pages_takes_no_write_lock(admin):
    with CaptureQueriesContext(connection) as queries:
        for path in ("/admin/", "/admin/registry/capability/", url(query_order()), "/admin/registry/service/add/"):
            admin.read(path)
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}
