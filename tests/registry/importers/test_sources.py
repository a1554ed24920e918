"""Files as people save them, URLs, and input that must be refused."""

import codecs

import pytest
import simplejson

from audit.models import Entry
from reach_base.problems import InvalidInput
from registry.importers import preview
from registry.pauses import pause
from registry.roles import Author
from tests.support import cast
from tests.support.descriptions import NOWHERE, TEXT, only, openapi, operation, previewed, record, ref
from tests.support.http_service import Answer, run_http_service

pytestmark = pytest.mark.usefixtures("store")

YAML = """\
openapi: 3.0
info: {title: 仓库, version: 2024-01-31}
paths:
  /bins:
    get:
      operationId: bins
      description: |
        查询库位。
      parameters:
        - {name: no, in: query, schema: {type: string, enum: [no, on, 2024-01-31, 404, 1.10], default: no}}
      responses:
        200: {content: {text/html: {}}}
"""
SMALL = openapi({"/bins": {"get": operation("bins")}}, servers=[{"url": "/api"}])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("api.yaml", YAML.encode()),
        ("API.YML", codecs.BOM_UTF8 + YAML.replace("\n", "\r\n").encode()),
        ("api.txt", f"---\n{YAML}---\n".encode("utf-16")),
    ],
)
def test_yaml_reads_the_same_however_it_was_saved(name, data):
    entry = only(data, name=name).entry
    choices = ["no", "on", "2024-01-31", "404", "1.10"]
    assert entry["input_schema"] == record(no=TEXT | {"default": "no", "enum": choices})
    assert (entry["description"], entry["endpoint_config"]["reply"]) == ("查询库位。", "text")


def test_json_reads_the_same_however_it_was_saved():
    saved = codecs.BOM_UTF8 + b"\r\n" + simplejson.dumps(SMALL, indent="\t").replace("\n", "\r\n").encode()
    assert only(saved, name="API.JSON") == only(SMALL)


def aliases(levels):
    lines = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(levels)]
    return "\n".join(["openapi: 3.0.0", "a0: &a0 [x]", *lines]).encode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'<?xml version="1.0"?><orders/>', "looks like an XML file. These can be imported: OpenAPI"),
        (b"\n<!DOCTYPE html><html>", "looks like an HTML page"),
        (b"PK\x03\x04", "archive"),
        (b"asyncapi: 3.0.0", "AsyncAPI"),
        (b'{"name": "x", "requests": []}', "Postman 1"),
        (b"openapi: 4.0.0", "is OpenAPI 4.0.0"),
        (b"paths: {}", "openapi: is missing"),
        (b"openapi: 3.1.0", "describes no operations"),
        (b"just words", "is not an API description"),
        (b" \n", "is empty"),
        (b'{"openapi": "3.0.0",}', "is not valid JSON.*line 1"),
        (YAML.encode("gbk"), "is not UTF-8"),
        (aliases(12), "aliases that expand"),
    ],
)
def test_anything_else_gets_a_message_that_names_it(data, cause):
    with pytest.raises(InvalidInput, match=f"^upload: .*{cause}"):
        previewed(data, name="upload")


@pytest.mark.parametrize("grow", [lambda one: record(a=one, b=one), lambda one: {"allOf": [one, one]}])
def test_a_reference_explosion_is_not_expanded(grow):
    schemas = {f"S{n}": grow(ref(f"S{n + 1}")) for n in range(40)} | {"S40": TEXT}
    assert "expand to over" in only(openapi({"/x": {"post": operation("a", body=ref("S0"))}}, schemas)).reason


def test_an_endless_chain_of_references_is_skipped():
    schemas = {f"S{n}": record(a=ref(f"S{n + 1}")) for n in range(3000)} | {"S3000": TEXT}
    assert "too deeply" in only(openapi({"/x": {"post": operation("a", body=ref("S0"))}}, schemas)).reason


def test_many_operations_on_one_huge_schema_are_refused():
    paths = {f"/p{n}": {"post": operation(f"a{n}", body=record(v=ref("Wide")))} for n in range(1000)}
    with pytest.raises(InvalidInput, match="expand to schemas of over"):
        previewed(openapi(paths, {"Wide": {"enum": ["x" * 1_000_000]}}))


def test_a_private_address_is_fetched_and_gives_the_base_url(depot):
    depot.on("GET", "/docs", Answer(status=302, headers={"Location": "/v3/api.json"}))
    depot.on("GET", "/v3/api.json", Answer(json=SMALL))
    found = preview(cast.HOST, f"{depot.url}/docs?group=all", "depot")
    assert (found.base_url, found.candidates[0].name) == (f"{depot.url}/api", "bins")
    assert depot.requests[0].target == "/docs?group=all"


def test_nothing_but_the_url_is_fetched(depot):
    with run_http_service() as other:
        outside = operation("a", body={"$ref": f"{other.url}/schemas.json#/Bin"})
        depot.on("GET", "/api.json", Answer(json=openapi({"/a": {"post": outside}, "/b": {"$ref": "b.json"}})))
        depot.on("GET", "/moved", Answer(status=302, headers={"Location": other.url}))
        found = preview(cast.HOST, f"{depot.url}/api.json", "depot")
        assert ["outside this file" in candidate.reason for candidate in found.candidates] == [True, True]
        with pytest.raises(InvalidInput, match="another origin"):
            preview(cast.HOST, f"{depot.url}/moved", "depot")
        assert (len(depot.requests), other.requests) == (2, [])


def test_a_failed_fetch_says_why_and_hides_the_query(depot):
    depot.on("GET", "*", Answer(status=401))
    with pytest.raises(InvalidInput, match=r"api\.json: answered HTTP 401") as refusal:
        preview(cast.HOST, f"{depot.url}/api.json?token=hush", "depot")
    assert "hush" not in str(refusal.value)


def test_the_address_rule_applies(depot):
    with pytest.raises(InvalidInput, match="url: must not contain a user name"):
        preview(cast.HOST, depot.url.replace("//", "//me:pw@"), "depot")
    assert depot.requests == []


def test_the_size_limit_holds_for_uploads_and_urls(depot, monkeypatch):
    monkeypatch.setattr("django.conf.settings.REACH_MAX_FILE_BYTES", 100)
    depot.on("GET", "*", Answer(json=SMALL))
    with pytest.raises(InvalidInput, match="limit of 100 bytes"):
        previewed(SMALL)
    with pytest.raises(InvalidInput, match="limit of 100 bytes"):
        preview(cast.HOST, depot.url, "depot")


def test_an_owner_fetches_only_from_an_accepted_address_and_sees_no_other_teams_service(depot):
    owner = Author.of(cast.person("olga", "owner"))
    cast.configure(teams=[{"name": "stores", "members": ["olga"]}], services=[cast.http_service("theirs", NOWHERE)])
    cast.configure(owner, services=[cast.http_service("depot", depot.url)])
    depot.on("GET", "*", Answer(json=SMALL))
    with pytest.raises(InvalidInput, match="an admin has accepted"):
        preview(owner, depot.url, "depot")
    with pytest.raises(InvalidInput, match="another team"):
        previewed(SMALL, "theirs", author=owner)
    assert depot.requests == []
    cast.configure(services=[cast.http_service("depot", depot.url, team="stores")])
    assert preview(owner, depot.url, "depot").candidates[0].name == "bins"


def test_an_owners_fetch_is_recorded_and_keeps_off_other_teams_paths_and_stopped_services(depot):
    owner = Author.of(cast.person("olga", "owner"))
    own = cast.http_service("depot", depot.url, team="stores")
    services = [own, cast.http_service("theirs", f"{depot.url}/hr")]
    cast.configure(teams=[{"name": "stores", "members": ["olga"]}], services=services)
    depot.on("GET", "/moved", Answer(status=302, headers={"Location": "/hr/pay"}))

    def refused(path, cause="upload the file instead"):
        with pytest.raises(InvalidInput, match=cause):
            preview(owner, depot.url + path, "depot")

    for path in ("/hr/pay", "/HR;x/pay", "/a/../%68r/pay"):
        refused(path)
    refused("/moved?token=hush", "redirects to")
    cast.configure(services=[own | {"enabled": False}])
    refused("/api.json")
    cast.configure(services=[own | {"enabled": True}])
    pause(cast.HOST, "service", "depot")
    refused("/api.json")
    assert [request.path for request in depot.requests] == ["/moved"]
    entry = Entry.objects.get(subject="import into depot")
    assert (entry.actor, entry.detail["after"]) == ("olga", {"fetched": f"{depot.url}/moved"})
