"""An edit costs what it changes, and not what the registry holds. Nothing may be missed for that."""

from contextlib import contextmanager
from decimal import Decimal
from functools import partial

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from audit.models import Entry
from reach_base.exact_json import dumps
from reach_base.problems import InvalidInput
from reach_base.store import statements
from registry.changes import apply_changes
from registry.manifests.files import items_of
from registry.manifests.kinds import KINDS
from registry.models import Capability, Grant
from registry.snapshot import current_snapshot
from registry.version import changing_registry
from tests.support import cast
from tests.support.cast import configure, query_order

URL = "http://127.0.0.1:9"
SHOP = cast.shop_manifest(URL)


@pytest.fixture(autouse=True)
def shop(store):
    configure(**SHOP)
    current_snapshot()


def apply(manifest, **options):
    return apply_changes(cast.HOST, list(items_of(manifest)), **options)


def after(other_change):
    """A lock that someone else gets first."""

    @contextmanager
    def lock():
        other_change()
        with changing_registry():
            yield

    return lock


def test_editing_a_capability_reloads_nothing_else():
    before = current_snapshot()
    apply(SHOP | {"capabilities": [query_order(timeout_ms=123), cast.refund_order()]})

    now = current_snapshot()

    assert now.capabilities["query_order"].timeout_ms == 123
    assert before.capabilities["query_order"].timeout_ms == 10_000
    assert now.capabilities["refund_order"] is before.capabilities["refund_order"]
    assert now.services is before.services


def test_a_revocation_among_edits_is_not_missed():
    configure(capabilities=[query_order(timeout_ms=1)])
    configure(capabilities=[query_order(timeout_ms=2)], delete=Grant.objects.all())
    configure(capabilities=[query_order(timeout_ms=3)])

    assert current_snapshot().grants_by_subject == {}


def test_nor_is_one_in_a_transaction_around_an_edit():
    with changing_registry():
        Grant.objects.all().delete()
        configure(capabilities=[query_order(timeout_ms=1)])

    assert current_snapshot().grants_by_subject == {}


def test_a_grant_that_goes_with_its_capability_leaves_the_snapshot():
    configure(grants=[cast.grant("stranger", resource="shop/query_order")])
    assert "stranger" in current_snapshot().grants_by_subject

    configure(delete=Capability.objects.filter(name="query_order"))

    assert "stranger" not in current_snapshot().grants_by_subject


def test_additions_and_deletions_are_seen_even_when_the_number_stays():
    configure(capabilities=[query_order(name="a_first")], delete=Capability.objects.filter(name="query_order"))
    assert list(current_snapshot().capabilities) == ["a_first", "refund_order"]

    configure(capabilities=[query_order(name="b_second")])
    assert list(current_snapshot().capabilities) == ["a_first", "b_second", "refund_order"]


def test_an_edit_that_was_seen_and_then_rolled_back_does_not_linger():
    with transaction.atomic():
        configure(capabilities=[query_order(timeout_ms=1)])
        current_snapshot()
        transaction.set_rollback(True)
    for timeout in (2, 3):
        configure(capabilities=[cast.refund_order(timeout_ms=timeout)])

    assert [each.timeout_ms for each in current_snapshot().capabilities.values()] == [10_000, 3]


def test_unchanged_entries_add_no_work_under_the_lock():
    def queries_under_the_lock(count):
        names = [f"system-{number}" for number in range(count)]
        manifest = {
            "services": [cast.http_service(name, URL) for name in names],
            "credentials": [cast.shop_key(name=name, service=name) for name in names],
            "capabilities": [query_order(name=name) for name in names],
        }
        apply(manifest)
        manifest["capabilities"][0]["timeout_ms"] = 1
        queries = CaptureQueriesContext(connection)

        @contextmanager
        def lock():
            with changing_registry(), queries:
                yield

        assert len(apply(manifest, lock=lock).changes) == 1
        return len(queries)

    assert queries_under_the_lock(2) == queries_under_the_lock(12)


def test_a_manifest_also_undoes_an_edit_made_while_it_was_being_compared():
    outcome = apply(SHOP, lock=after(lambda: configure(capabilities=[query_order(timeout_ms=1)])))

    assert [change.name for change in outcome.changes] == ["query_order"]
    assert current_snapshot().capabilities["query_order"].timeout_ms == 10_000


def test_a_secret_given_again_is_bound_to_the_address_that_the_same_manifest_moves():
    outcome = apply(cast.shop_manifest("http://127.0.0.1:10"))

    assert outcome.notes == []
    assert current_snapshot().services["shop"].credential("shop-key").problem == ""


def test_a_new_secret_beside_an_edited_capability_reaches_the_snapshot():
    apply({"credentials": [cast.shop_key(secret="another-secret")], "capabilities": [query_order(timeout_ms=1)]})

    assert current_snapshot().services["shop"].credential("shop-key").source.stored.secret == "another-secret"


def test_an_edit_is_checked_against_its_own_grants_and_rules_among_others():
    rule = {"name": "cap", "capability": "refund_order", "when": "params.amount > 5", "effect": "deny"}
    grants = [cast.grant(action="read", resource="shop/query_order"), cast.grant(resource="shop/refund_order")]
    apply({"rules": [rule], "grants": grants})

    notes = apply({"capabilities": [query_order(action="write")]}).notes
    with pytest.raises(InvalidInput, match="rule 'cap' would break"):
        apply({"capabilities": [cast.refund_order(input_schema={"type": "object", "properties": {}})]})

    assert [note for note in notes if "shop/query_order" in note and "has no effect" in note]


def test_more_new_entries_add_no_reads_under_the_lock():
    def reads_under_the_lock(names):
        queries = CaptureQueriesContext(connection)

        @contextmanager
        def lock():
            with changing_registry(), queries:
                yield

        service = f"for-{names[0]}"
        route = {"service": service, "path": "/orders/{order_id}"}
        manifest = {
            "services": [cast.http_service(service, URL)],
            "capabilities": [query_order(name=name, endpoint_config=route) for name in names],
            "grants": [cast.grant(resource=f"{service}/{name}") for name in names],
        }
        assert len(apply(manifest, lock=lock).changes) == 1 + 2 * len(names)
        return sum(query["sql"].startswith("SELECT") for query in queries)

    assert reads_under_the_lock(["a1", "a2"]) == reads_under_the_lock([f"b{number}" for number in range(20)])


def test_a_version_and_its_history_entry_say_what_was_stored():
    cast.person("ann", "approver")
    given = query_order(adapter="http", timeout_ms=Decimal("5000.0"), retries=2, approvers=["zed", "ann"])

    (change,) = [each for each in apply({"capabilities": [given]}).changes if each.label == "capability"]

    row = KINDS["capabilities"].rows().get(name="query_order")
    recorded = Entry.objects.order_by("pk").last().detail["after"]
    stored = dumps(KINDS["capabilities"].document(row))
    assert dumps(change.after) == dumps(row.versions.first().document) == dumps(recorded) == stored


def test_a_statement_that_changes_no_row_is_noticed_within_a_batch():
    missed = []
    batch = [
        statements.updating(Capability, {"name": name}, {"retries": 7}, otherwise=partial(missed.append, name))
        for name in ("query_order", "gone", "refund_order")
    ]

    with transaction.atomic():
        statements.execute_all(batch)

    assert (missed, list(Capability.objects.values_list("retries", flat=True))) == (["gone"], [7, 7])
