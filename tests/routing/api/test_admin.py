import pytest

from registry.access.keys import create_key
from registry.manifests.files import export_manifest
from registry.manifests.kinds import KINDS
from registry.models import Capability
from tests.support import cast
from tests.support.api import Api
from tests.support.http_service import run_http_service
from tests.support.teams import NEW_SECRET, depot, publish_now, waiting


@pytest.fixture
def api(gateway, staff):
    return lambda author: Api(gateway.url, create_key(cast.HOST, author.person))


def test_a_service_registers_itself_and_hears_nothing_before_it_is_published(api, staff, support):
    owner = api(staff.owner)
    cast.configure(services=[cast.http_service("shop", "http://127.0.0.1:9", team="care")])
    cast.configure(grants=[cast.grant(resource="*/*")])
    with run_http_service() as service:
        manifest = depot(service.url)
        first, again = (owner.post("/v1/admin/apply", manifest) for _ in range(2))
        assert [(each["name"], each["secrets"]) for each in first["proposals"]] == [
            *(("depot", []), ("depot-key", ["secret"]), ("query_parcel", []))
        ]
        assert again["proposals"] == [each | {"fresh": False} for each in first["proposals"]]
        assert NEW_SECRET not in first.text + owner.get("/v1/admin/proposals").text
        assert (support.call("query_parcel", cast.ORDER).http, service.requests) == (404, [])

        publish_now(staff.admin)

        assert support.call("query_parcel", cast.ORDER)["status"] == "success"
        assert owner.post("/v1/admin/apply", manifest) == {
            "dry_run": False,
            "changes": [],
            "proposals": [],
            "notes": [],
        }


def test_an_admins_manifest_takes_effect_unless_it_is_a_dry_run(api, staff):
    admin, before = api(staff.admin), export_manifest()

    for reply in (
        admin.post("/v1/admin/apply", depot() | {"dry_run": True}),
        admin.post("/v1/admin/apply?dry_run=true", depot()),
    ):
        assert (reply["dry_run"], len(reply["changes"]), export_manifest()) == (True, 3, before)
    assert len(admin.post("/v1/admin/apply", depot())["changes"]) == 3
    assert Capability.objects.filter(name="query_parcel").exists()


def test_what_is_refused_changes_nothing(api, staff):
    owner, before = api(staff.owner), export_manifest()
    from_host = {"credentials": [{"name": "k", "service": "shop", "type": "bearer", "secret_env": "HOME"}]}

    for body, status, says in (
        (depot() | {"grants": [cast.grant("stranger")]}, 403, "only an admin"),
        (depot() | {"dry_run": "yes"}, 400, "dry_run"),
        (depot() | {"servces": []}, 422, "did you mean 'services'"),
        ({"capabilities": [cast.query_order(retries=99)]}, 422, "capabilities[0].retries"),
        ({"services": [None]}, 422, "services[0]"),
        ([], 422, "must be a mapping"),
        (b"{", 400, "body"),
    ):
        reply = owner.post("/v1/admin/apply", body)
        assert (reply.http, says in reply["error"]["message"]) == (status, True), reply
    assert "only `reach apply`" in api(staff.admin).post("/v1/admin/apply", from_host).text
    assert (export_manifest(), waiting()) == (before, [])


def test_each_route_follows_the_persons_roles(api, staff, gateway):
    others = {
        role: Api(gateway.url, create_key(cast.HOST, cast.person(role, role))) for role in ("auditor", "approver")
    }
    callers = [api(staff.admin), others["auditor"], api(staff.owner), others["approver"]]
    callers.append(Api(gateway.url, cast.agent_key("support")))
    described = callers[0].get("/v1/openapi.json")["paths"]

    for name in (*KINDS, "proposals", "snapshot"):
        owners = 200 if name in ("services", "credentials", "capabilities", "proposals") else 403
        replies = [caller.get(f"/v1/admin/{name}") for caller in callers]
        assert [reply.http for reply in replies] == [200, 200, owners, 403, 401], name
        assert cast.SHOP_SECRET not in replies[0].text
        assert "get" in described[f"/v1/admin/{name}"]
    for name, owners in (("apply", 200), ("snapshot", 403)):
        assert [caller.post(f"/v1/admin/{name}", {}).http for caller in callers] == [200, 403, owners, 403, 401]
        assert "post" in described[f"/v1/admin/{name}"]


def test_listings_are_paged_and_services_have_their_health(api, staff):
    owner = api(staff.owner)

    page = owner.get("/v1/admin/capabilities", offset=1, limit=1)

    assert ([each["name"] for each in page["capabilities"]], page["total"]) == (["refund_order"], 2)
    assert owner.get("/v1/admin/services")["services"][0]["health"]["breaker"] == "closed"
    assert [owner.get("/v1/admin/services", limit=limit).http for limit in (0, 1001, "x")] == [400] * 3


def test_a_refresh_picks_up_an_edit_made_in_the_database(support):
    admin = Api(str(support.http.base_url), create_key(cast.HOST, cast.person("ann", "admin")))
    before = admin.get("/v1/admin/snapshot")
    Capability.objects.filter(name="refund_order").update(state="disabled")
    assert "refund_order" in support.tool_names()

    after = admin.post("/v1/admin/snapshot")

    assert (after["version"], after["size"]["capabilities"]) == (before["version"] + 1, 2)
    assert "refund_order" not in support.tool_names()
