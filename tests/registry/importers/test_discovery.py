"""Importing by asking a running service, here a GraphQL one."""

import pytest
from graphql import build_schema

from audit.models import Entry
from reach_base import exact_json
from reach_base.problems import InvalidInput
from registry.adapters import stand_in
from registry.adapters.errors import install_hint
from registry.changes import changed_fields
from registry.importers import Source, preview
from registry.models import Capability, Proposal, Service
from registry.pauses import pause
from registry.roles import Author
from tests.support import cast
from tests.support.descriptions import NOWHERE, openapi, operation, previewed
from tests.support.graphql_shop import SCHEMA, GraphqlShop
from tests.support.http_service import Answer
from tests.support.remote_calls import BEARER, import_all, register, run_behind_http
from tests.support.subjects import SECRET

SMALL = "type Query { stock(sku: ID!): Int, %s }"


@pytest.fixture
def erp(store):
    shop = GraphqlShop()
    shop.schema = build_schema(SMALL % "price: Int")
    with run_behind_http(shop) as service:
        service.shop = shop
        yield service


@pytest.fixture
def olga(store):
    person = cast.person("olga", "owner")
    cast.configure(teams=[{"name": "stores", "members": ["olga"]}, {"name": "payroll"}])
    return Author.of(person)


def test_a_service_is_asked_with_its_weakest_credential_and_that_is_recorded(erp):
    register("graphql", erp.config, BEARER | {"secret": "the-stronger-one"})
    cast.configure(credentials=[{"name": "reader", "service": "erp", "access": "read", **BEARER}])
    for source in (None, erp.config["base_url"]):
        assert [one.name for one in preview(cast.HOST, source, "erp").importable] == ["stock", "price"]
    recorded = Entry.objects.filter(subject="import into erp").first().detail["after"]
    assert recorded == {"asked": erp.config["base_url"], "as": "reader"} and not Capability.objects.exists()


def test_another_address_never_gets_the_credential(erp):
    register("graphql", {"base_url": NOWHERE})
    for name, source, options in (("erp", None, erp.config), ("new", erp.config["base_url"], {"adapter": "graphql"})):
        with pytest.raises(InvalidInput, match="Register it with its credential"):
            preview(cast.HOST, source, name, **options)
    cast.configure(services=[{"name": "erp", "adapter": "graphql", "config": erp.config}])
    with pytest.raises(InvalidInput, match="has moved"):
        preview(cast.HOST, None, "erp")
    assert [request.headers["Authorization"] for request in erp.requests] == [None, None]


def test_an_admin_makes_a_service_by_asking_it(erp):
    erp.on("POST", "/open", erp.shop)
    with pytest.raises(InvalidInput, match=r"name its adapter: .*graphql"):
        import_all(f"{erp.url}/open")
    import_all(f"{erp.url}/open", adapter="graphql")
    assert (Service.objects.get().config, Capability.objects.count()) == ({"base_url": f"{erp.url}/open"}, 2)


def test_an_owner_asks_only_their_published_service_and_the_result_waits(erp, olga):
    def refused(cause="an admin has accepted", name="erp", **options):
        with pytest.raises(InvalidInput, match=cause):
            preview(olga, None, name, **options)

    refused(adapter="graphql", **erp.config)
    cast.configure(olga, services=[{"name": "asked_for", "adapter": "graphql", "config": erp.config}])
    refused(name="asked_for")
    register("graphql", erp.config, team="payroll")
    refused("another team")
    register("graphql", erp.config, team="stores", enabled=False)
    refused()
    register("graphql", erp.config, team="stores", enabled=True)
    refused(base_url=f"{erp.url}/other")
    assert erp.requests == []

    import_all(author=olga)
    assert not Capability.objects.exists() and Proposal.objects.filter(section="capabilities").count() == 2
    pause(cast.HOST, "service", "erp")
    refused()
    assert len(erp.requests) == 1


def test_an_echoed_secret_reaches_no_draft_or_message(erp):
    register("graphql", erp.config)
    erp.shop.schema = build_schema(SMALL % f'"Use {SECRET} here." price: Int')
    assert import_all().candidates[1].entry["description"] == "Use [redacted] here."
    erp.on("POST", "/rpc", Answer(json={"errors": [{"message": f"No introspection for {SECRET}"}]}))
    with pytest.raises(InvalidInput, match=r"import the schema's file.*No introspection for \[redacted\]"):
        import_all()


def test_asking_again_shows_the_differences_and_keeps_edits(erp):
    register("graphql", erp.config)
    stock = import_all().candidates[0].entry
    cast.configure(capabilities=[stock | {"description": "Units in stock."}])
    erp.shop.schema = build_schema("type Query { stock(sku: ID!, site: ID): Int } type Mutation { price: Int }")
    changed, moved = import_all().candidates
    paths = [path for path, _, _ in changed_fields(changed.current, changed.entry)]
    assert paths == ["input_schema.properties.site", "endpoint_config.query"]
    assert Capability.objects.get(name="stock").description == "Units in stock."
    assert (moved.name, Capability.objects.get(name="price").action) == ("price", "write")


def test_a_description_goes_only_into_a_service_of_its_adapter(erp):
    register("graphql", erp.config)
    with pytest.raises(InvalidInput, match="uses the graphql adapter, and this needs http"):
        previewed(exact_json.dumps(openapi({"/a": {"get": operation("a")}})), "erp")
    cast.configure(services=[cast.http_service("plain", erp.url)])
    with pytest.raises(InvalidInput, match="the http adapter cannot ask"):
        preview(cast.HOST, None, "plain")


def test_a_missing_extra_gives_the_install_command(erp, monkeypatch):
    monkeypatch.setattr("registry.importers.formats.adapter_class", lambda name: stand_in(name, install_hint(name)))
    for source in (Source(SCHEMA.encode(), "schema"), erp.url):
        with pytest.raises(InvalidInput, match=r'pip install "\.\[graphql\]"'):
            preview(cast.HOST, source, "erp", adapter="graphql")
