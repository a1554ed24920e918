"""Real descriptions, found through REACH_TEST_DATA."""

import pytest

from registry.importers import import_operations, preview, read_file
from registry.models import Capability
from tests.support.cast import HOST
from tests.support.descriptions import NOWHERE, published_description

OPERATIONS = {
    "adyen-legalentity.postman.json": 51,
    "adyen-transfers-3.1.json": 12,
    "airflow-3.1.yaml": 110,
    "alertmanager-2.0.yaml": 9,
    "go-admin-zh-2.0.json": 76,
    "netbox-3.0.yaml": 1124,
    "petstore-3.0.yaml": 19,
    "qdrant-3.0.json": 69,
    "twilio-taskrouter-3.0.yaml": 61,
}
# The preview checks every draft as saving would. Of a larger file, a spread of this many is saved too.
MAX_SAVED = 30


@pytest.mark.parametrize(("name", "count"), OPERATIONS.items())
def test_nearly_every_operation_becomes_a_valid_capability(store, name, count):
    found = preview(HOST, read_file(published_description(name)), "api", base_url=NOWHERE)
    assert len(found.candidates) == count
    assert len({candidate.name for candidate in found.importable}) >= 0.98 * count
    keys = [candidate.key for candidate in found.importable[:: count // MAX_SAVED + 1]]
    import_operations(HOST, found, keys)
    assert Capability.objects.filter(state="draft").count() == len(keys)
