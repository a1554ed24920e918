from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from audit.history.entries import is_authentic
from audit.models import Entry
from reach_base import exact_yaml
from reach_base.problems import InvalidInput
from reach_site.management.commands.serve import applying_changes
from registry.changes import apply_changes, describe_outcome
from registry.credentials.secrets import is_stale, read_secret
from registry.manifests.files import export_manifest, items_of
from registry.models import Agent, Capability, Credential, Grant, Key
from registry.roles import Author
from registry.version import current_version
from tests.support import cast

pytestmark = pytest.mark.usefixtures("store")

URL = "http://127.0.0.1:9"
SHOP = cast.shop_manifest(URL)


def apply(manifest, **options):
    return describe_outcome(apply_changes(cast.HOST, list(items_of(manifest)), from_manifest=True, **options))


def everything():
    return export_manifest(), current_version(), Entry.objects.count()


def refused(change):
    before = everything()
    with pytest.raises(InvalidInput) as refusal:
        change()
    assert everything() == before
    return str(refusal.value)


def key_from(variable):
    return {name: value for name, value in cast.shop_key(secret_env=variable).items() if name != "secret"}


def test_each_change_is_printed_versioned_and_in_the_history():
    assert apply(SHOP).splitlines()[-2:] == ["+ grant allow support * shop/*", "7 changes."]

    printed = apply({"capabilities": [cast.query_order(description="New.", retries=0)]})

    assert printed.splitlines() == [
        "~ capability query_order",
        '    description: "Status of one order." -> "New."',
        "    retries: (not set) -> 0",
        "1 change.",
    ]
    assert [version.number for version in Capability.objects.get(name="query_order").versions.all()] == [2, 1]
    assert Entry.objects.count() == 8
    assert all(is_authentic(entry) and cast.SHOP_SECRET not in str(entry.detail) for entry in Entry.objects.all())


def test_a_repeat_and_a_dry_run_leave_no_trace():
    apply(SHOP)
    before = everything()

    assert apply(SHOP) == "No changes."
    assert apply({"agents": [{"name": "new"}]}, dry_run=True, prune=True).endswith("- service shop\n8 changes.")
    assert everything() == before


def test_a_repeat_takes_no_more_queries_for_more_capabilities():
    def queries_to_repeat(count):
        manifest = SHOP | {"capabilities": [cast.query_order(name=f"c{n}", adapter="http") for n in range(count)]}
        apply(manifest)
        with CaptureQueriesContext(connection) as queries:
            assert apply(manifest) == "No changes."
        return len(queries)

    assert queries_to_repeat(2) == queries_to_repeat(110)


def test_a_field_that_is_left_out_returns_to_its_default():
    apply(SHOP | {"capabilities": [cast.refund_order(action="read", idempotent=True)]})
    apply({"capabilities": [cast.refund_order(action="read")]})
    apply({"capabilities": [cast.refund_order()]})

    assert Capability.objects.values_list("action", "idempotent", "version").get() == ("write", False, 3)


def test_one_route_that_writes_makes_the_capability_a_write():
    routes = [{"service": "shop", "method": method, "path": "/orders"} for method in ("GET", "POST")]
    apply(SHOP | {"capabilities": [cast.query_order(endpoint_config=routes)]})

    assert Capability.objects.get().action == "write"


def test_a_problem_in_the_last_entry_undoes_all_the_others():
    message = refused(lambda: apply(SHOP | {"grants": [cast.grant(resource="shop/refund")]}))

    assert message == "grants[0].resource: there is no capability named 'refund'; did you mean 'refund_order'?"


def test_pruning_removes_only_what_manifests_made():
    apply(SHOP)
    cast.configure(agents=[{"name": "by-hand"}], grants=[cast.grant("stranger"), cast.grant("by-hand")])
    cast.agent_key("stranger")

    apply(SHOP | {"agents": [{"name": "support", "type": "assistant"}]}, prune=True)

    assert [agent.name for agent in Agent.objects.all()] == ["by-hand", "support"]
    assert [grant.subject for grant in Grant.objects.all()] == ["by-hand", "support"]
    assert not Key.objects.exists()


def test_pruning_a_service_that_is_still_used_is_refused():
    apply(SHOP)
    cast.configure(capabilities=[cast.query_order(name="by_hand")])

    assert refused(lambda: apply({}, prune=True)) == "service shop is still used by route shop/by_hand"


def test_narrowing_a_grant_without_pruning_says_that_the_old_one_stands():
    apply(SHOP)
    narrowed = SHOP | {"grants": [cast.grant(resource="shop/query_order")]}

    assert "grant 'allow support * shop/*' from an earlier manifest is still in force" in apply(narrowed)
    assert "Note" not in apply({"agents": [{"name": "stranger"}]})
    assert apply(narrowed, prune=True) == "- grant allow support * shop/*\n1 change."


def test_a_denial_is_not_dropped_when_its_capability_moves():
    apply(SHOP | {"grants": [cast.grant(resource="shop/query_order", effect="deny")]})
    moved = cast.query_order(endpoint_config={"service": "other", "path": "/orders/{order_id}"})

    message = refused(lambda: apply({"services": [cast.http_service("other", URL)], "capabilities": [moved]}))

    assert "grant 'deny support * shop/query_order' would break" in message


def test_a_grant_that_can_match_nothing_gets_a_note():
    printed = apply(SHOP | {"grants": [cast.grant(action="read", resource="shop/refund_order")]})

    assert "has no effect: that capability's action is write" in printed


def test_a_secret_is_read_from_the_environment_and_kept_when_that_is_unset(monkeypatch):
    manifest = SHOP | {"credentials": [key_from("SHOP_KEY")]}
    assert "the environment variable SHOP_KEY is not set" in refused(lambda: apply(manifest))

    monkeypatch.setenv("SHOP_KEY", "first-secret")
    apply(manifest)
    assert apply(manifest) == "No changes."
    monkeypatch.setenv("SHOP_KEY", "second-secret\n")
    printed = apply(manifest)
    assert printed.startswith("~ credential shop-key") and "-secret" not in printed
    monkeypatch.delenv("SHOP_KEY")
    assert "SHOP_KEY is not set, so credential shop-key keeps its stored secret" in apply(manifest)

    assert read_secret(Credential.objects.get()) == "second-secret"


@pytest.mark.parametrize("source", ["secret_env", "secret_file"])
def test_the_hosts_old_secret_follows_a_service_only_when_applied_with_it_by_hand(monkeypatch, tmp_path, source):
    monkeypatch.setenv("SHOP_KEY", "first-secret")
    (file := tmp_path / "key").write_text("first-secret")
    credentials = {"credentials": [key_from("") | {source: "SHOP_KEY" if source == "secret_env" else str(file)}]}
    apply(SHOP | credentials)
    moved = cast.shop_manifest("http://127.0.0.1:19") | credentials

    for printed in (apply(moved, unattended=True), apply(credentials)):
        assert "run `reach apply` on its entry together" in printed and is_stale(Credential.objects.get())

    assert "the same secret now goes to http://127.0.0.1:19" in apply(moved)
    assert not is_stale(Credential.objects.get())


def test_a_watched_folder_sends_only_a_new_secret_to_a_new_address(monkeypatch, tmp_path):
    def stale_after_watching(url, secret):
        monkeypatch.setenv("SHOP_KEY", secret)
        manifest = cast.shop_manifest(url) | {"credentials": [key_from("SHOP_KEY")]}
        (tmp_path / "shop.yaml").write_text(exact_yaml.dump(manifest))
        with applying_changes(tmp_path):
            return is_stale(Credential.objects.get())

    assert not stale_after_watching(URL, "first-secret")
    assert stale_after_watching("http://127.0.0.1:19", "first-secret")
    assert not stale_after_watching("http://127.0.0.1:19", "second-secret")


def test_a_stored_secret_does_not_follow_its_credential_to_another_service():
    apply(SHOP)
    moved = {"services": [cast.http_service("other", URL)], "credentials": [key_from("") | {"service": "other"}]}

    assert "credentials[0].secret: is required" in refused(lambda: apply(moved))


def test_a_service_has_one_credential_for_each_access_and_pruning_can_replace_it():
    apply(SHOP)
    replacement = SHOP | {"credentials": [cast.shop_key(name="new-key")]}

    assert "shop already has the write credential shop-key" in refused(lambda: apply(replacement))
    assert apply(replacement, prune=True) == "+ credential new-key\n- credential shop-key\n2 changes."


def test_only_the_host_may_name_its_environment_or_its_files(monkeypatch, tmp_path):
    monkeypatch.setenv("HOST_SECRET", "not-for-pages")
    apply(SHOP)
    admin = Author.of(cast.person("ann", "admin"))
    database = {"name": "db", "adapter": "sql", "config": {"url": f"sqlite:///{tmp_path}/x.db"}}

    assert "only `reach apply`" in refused(lambda: cast.configure(admin, credentials=[key_from("HOST_SECRET")]))
    assert "only `reach apply`" in refused(lambda: cast.configure(admin, services=[database]))


def test_writers_that_race_take_turns():
    def apply_on_own_connection(_):
        try:
            return apply(SHOP).splitlines()[-1]
        finally:
            connection.close()

    with ThreadPoolExecutor() as writers:
        assert sorted(writers.map(apply_on_own_connection, range(4))) == ["7 changes.", *["No changes."] * 3]
