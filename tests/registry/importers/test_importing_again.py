import hashlib

import pytest

from reach_base.problems import InvalidInput
from registry.changes import changed_fields
from registry.importers import import_operations
from registry.lifecycle import authoring, publishing
from registry.lifecycle.review import reviews_of
from registry.manifests.kinds import KINDS
from registry.models import Capability, ImportedOperation, Service
from registry.proposals.entries import open_proposals, pending, working_entry
from registry.roles import Author
from tests.support import cast
from tests.support.descriptions import INTEGER, NOWHERE, TEXT, imported, only, openapi, operation, parameter, previewed

pytestmark = pytest.mark.usefixtures("store")

ZONE, SIZE = parameter("zone"), parameter("size", schema=INTEGER)


def bins(*parameters, path="/bins", method="get", **fields):
    return openapi({path: {method: operation("bins", *parameters, **{"summary": "List bins"} | fields)}})


def stored():
    return working_entry(KINDS["capabilities"], "bins")


def edit(**fields):
    cast.configure(capabilities=[stored() | fields])


def edit_parameters(**properties):
    edit(input_schema={"type": "object", "properties": properties})


def test_the_same_description_changes_nothing():
    imported(bins(ZONE))
    edit(description="Mine.", state="disabled")
    assert imported(bins(ZONE), activate=True).candidates[0].standing == "unchanged"
    assert Capability.objects.get().version == 2


def test_the_sources_changes_come_in_and_the_owners_edits_stay():
    imported(bins(ZONE, parameter("old"), tags=["a"]))
    edit_parameters(zone=TEXT | {"description": "Mine."}, old=TEXT)
    edit(description="Mine.", state="active", timeout_ms=500, tags=["a", "mine"])

    (candidate,) = imported(bins(parameter("zone", schema=TEXT | {"maxLength": 3}), SIZE, tags=["b"])).candidates

    assert (candidate.standing, candidate.conflicts) == ("changed", [])
    differences = changed_fields(candidate.current, candidate.entry)
    assert ("input_schema.properties.zone.maxLength", "(not set)", "3") in differences
    zone = TEXT | {"description": "Mine.", "maxLength": 3}
    assert stored()["input_schema"]["properties"] == {"zone": zone, "size": INTEGER}
    assert stored().items() >= {"description": "Mine.", "state": "active", "timeout_ms": 500}.items()
    assert stored()["tags"] == ["mine", "b"]


def test_a_conflict_is_shown_once_and_keeps_the_owners():
    imported(bins(ZONE))
    edit(description="Mine.")
    (conflict,) = imported(bins(ZONE, SIZE, summary="Theirs")).candidates[0].conflicts
    assert (conflict.field, conflict.kept, conflict.source) == ("description", '"Mine."', '"Theirs"')
    assert (stored()["description"], list(stored()["input_schema"]["properties"])) == ("Mine.", ["zone", "size"])
    assert only(bins(ZONE, SIZE, summary="Theirs")).standing == "unchanged"


def test_a_merge_that_would_not_work_keeps_the_owners_request():
    imported(bins(ZONE, SIZE))
    edit_parameters(size=INTEGER)
    (candidate,) = imported(bins(ZONE | {"required": True}, SIZE, summary="New")).candidates
    assert [conflict.field for conflict in candidate.conflicts] == ["input_schema.required"]
    assert (stored()["description"], stored()["input_schema"].get("required")) == ("New", None)


def test_a_parameter_that_only_the_owner_keeps_stays_in_its_place():
    imported(bins(parameter("X-Zone", "header")))
    edit_parameters(**{"X-Zone": TEXT | {"description": "Mine."}})
    imported(bins())
    assert stored()["endpoint_config"]["params"] == {"X-Zone": {"in": "header"}}


def test_an_operation_is_followed_when_it_moves_and_a_post_is_never_left_a_read():
    imported(bins())
    imported(bins(path="/v2/bins", method="post"))
    assert (stored()["endpoint_config"]["path"], stored()["action"]) == ("/v2/bins", "write")
    edit(action="read")
    imported(bins(ZONE, path="/v2/bins", method="post"))
    assert stored()["action"] == "read"
    imported(bins(ZONE, path="/v2/bins", method="delete"))
    assert (stored()["action"], Capability.objects.count()) == ("write", 1)


def test_an_operation_that_is_gone_is_listed_and_kept():
    imported(bins())
    found = imported(openapi({"/zones": {"get": operation("zones")}}))
    assert [(one.name, one.standing) for one in found.candidates] == [("zones", "new"), ("bins", "gone")]
    assert Capability.objects.count() == 2


def test_a_second_description_of_one_service_leaves_the_first_alone():
    imported(bins())
    found = imported(bins(path="/other") | {"info": {"title": "Other"}})
    assert [(one.name, one.standing) for one in found.candidates] == [("depot_bins", "new")]


def test_the_same_operation_from_a_manifest_is_adopted_as_it_is():
    imported(bins(ZONE))
    ImportedOperation.objects.all().delete()
    before = stored()
    (candidate,) = imported(bins(ZONE, SIZE)).candidates
    assert [conflict.field for conflict in candidate.conflicts] == ["input_schema.properties.size"]
    assert (stored(), Capability.objects.count()) == (before, 1)


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("repeats", [3, 5])
def test_a_tool_with_a_longer_name_than_imports_give_keeps_it(recorded, repeats):
    identifier = "list" + "WarehouseBinLabels" * repeats
    name = identifier if repeats == 3 else f"{identifier[:55]}_{hashlib.sha256(identifier.encode()).hexdigest()[:8]}"
    description = openapi({"/bins": {"get": operation(identifier)}})
    (first,) = imported(description).candidates
    cast.configure(capabilities=[first.entry | {"name": name}], delete=[Capability.objects.get()])
    ImportedOperation.objects.update(capability=name) if recorded else ImportedOperation.objects.all().delete()

    (again,) = imported(description).candidates

    assert (again.name, again.standing, Capability.objects.get().name) == (name, "unchanged", name)


def test_an_edit_made_after_the_preview_is_not_lost():
    imported(bins())
    found = previewed(bins(ZONE))
    edit(description="Mine.")
    with pytest.raises(InvalidInput, match="bins: was changed after the preview"):
        import_operations(cast.HOST, found, ["GET /bins"])
    assert only(bins(ZONE)).entry["description"] == "Mine."


def test_the_services_address_moves_only_when_one_is_given():
    imported(bins())
    found = previewed(bins() | {"servers": [{"url": "https://d.example"}]}, base_url="")
    assert (found.base_url, found.suggested_base_url) == (NOWHERE, "https://d.example")
    imported(bins(), base_url=f"{NOWHERE}/v2")
    with pytest.raises(InvalidInput, match="service: was changed after the preview"):
        import_operations(cast.HOST, found, ["GET /bins"])
    assert Service.objects.get().config == {"base_url": f"{NOWHERE}/v2"}


@pytest.fixture
def owner():
    person = cast.person("olga", "owner")
    cast.configure(teams=[{"name": "stores", "members": ["olga"]}])
    return Author.of(person)


def publish_all():
    publishing.publish(cast.HOST, {review.proposal.pk: review.token for review in reviews_of(pending())})


def test_an_owners_import_waits_and_their_pending_edits_survive_the_next(owner):
    imported(bins(ZONE), author=owner)
    assert not (Service.objects.exists() or Capability.objects.exists())
    cast.configure(owner, capabilities=[stored() | {"description": "Mine."}])

    assert imported(bins(ZONE, SIZE), author=owner, base_url="").candidates[0].standing == "changed"
    publish_all()

    row = Capability.objects.get()
    assert (row.description, list(row.input_schema["properties"])) == ("Mine.", ["zone", "size"])
    edit_parameters(zone=TEXT)
    assert only(bins(ZONE, SIZE)).standing == "unchanged"


def test_changes_that_were_discarded_are_offered_again(owner):
    imported(bins(), author=owner, activate=True)
    publish_all()
    imported(bins(ZONE), author=owner)
    imported(bins(ZONE, SIZE), author=owner)
    assert only(bins(ZONE, SIZE), author=owner).standing == "unchanged"
    authoring.discard(owner, [open_proposals().get().pk])
    assert list(only(bins(ZONE, SIZE), author=owner).entry["input_schema"]["properties"]) == ["zone", "size"]


def test_a_refused_import_leaves_nothing():
    auditor = Author.of(cast.person("ada", "auditor"))
    found = previewed(bins())
    with pytest.raises(InvalidInput, match="admin"):
        import_operations(auditor, found, ["GET /bins"])
    with pytest.raises(InvalidInput, match="GET /other: is not an operation"):
        import_operations(cast.HOST, found, ["GET /bins", "GET /other"])
    assert not (Service.objects.exists() or ImportedOperation.objects.exists())
