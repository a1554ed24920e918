"""The names that new imports give."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.importers.names import Names
from registry.importers.operations import Operation

WORDS = st.sampled_from(["list", "Admission", "Admissions", "_the", "V1beta1", "__id", "HTTP", "9", "x" * 50, "-"])


def named(*identifiers, service="depot"):
    operations = [Operation("GET", f"/{each}", each) for each in identifiers]
    names = Names(operations, service)
    return {operation.identifier: names.choices(operation) for operation in operations}


@pytest.mark.parametrize(
    ("identifier", "name"),
    [
        ("get_the_list_of_the_bins", "get_the_list_of_the_bins"),
        ("get_a_list_of_the_shipments_of_a_warehouse_in_transit", "get_list_shipments_warehouse_in_transit"),
        ("read_bin_label_api_v2_bins__bin_id__labels__label_id__get", "read_bin_label_v2_bins_bin_id_labels_label_get"),
        ("deleteWarehousemanagementV1beta1CollectionShipmentLabel", "deleteWarehoV1beta1CollectionShipmentLabel"),
    ],
)
def test_a_long_name_keeps_its_meaning(identifier, name):
    assert next(named(identifier)[identifier]) == name


def test_a_shortened_name_does_not_take_another_operations_own():
    short, long = "get_list_shipments_warehouse_in_transit", "get_a_list_of_the_shipments_of_a_warehouse_in_transit"
    choices = named(long, short)
    assert next(choices[short]) == short
    assert re.fullmatch(f"{short}_[0-9a-f]{{8}}", next(choices[long]))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(WORDS, min_size=1, max_size=20).map("".join), min_size=1, max_size=6, unique=True))
def test_names_are_short_and_distinct_in_any_order(identifiers):
    forward, backward = (named(*order, service="s" * 60) for order in (identifiers, identifiers[::-1]))
    best = {identifier: next(choices) for identifier, choices in forward.items()}

    assert best == {identifier: next(choices) for identifier, choices in backward.items()}
    assert len(set(best.values())) == len(identifiers)
    others = [next(forward[identifiers[0]]) for _ in range(3)]
    assert others[1] != others[2]
    assert all(re.fullmatch("[A-Za-z][A-Za-z0-9_-]{0,47}", name) for name in [*best.values(), *others])
