import pytest

from reach_base import exact_json
from registry.models import ImportedOperation
from tests.support.descriptions import TEXT, imported, only, previewed

pytestmark = pytest.mark.usefixtures("store")


def collection(*items, **fields):
    return {"info": {"name": "Depot"}, "item": list(items)} | fields


def request(name, url, method="GET", **fields):
    return {"name": name, "request": {"method": method, "url": url} | fields}


def pairs(**values):
    return [{"key": name.replace("_", "-"), "value": value} for name, value in values.items()]


def test_no_secret_is_stored_or_shown():
    body = {"mode": "raw", "raw": '{"password": "HUSH-body", "note": "HUSH-note", "by": {"HUSH0a1b2c3d4e5f6g7h": 1}}'}
    login = request(
        "Log in with HUSH-auth",
        "{{base}}/bot/HUSH-variable/T0/HUSH0a1b2c3d4e5f6g7h/{{tenant}}?api_key=HUSH-query&page=HUSH-page",
        "POST",
        header=pairs(Authorization="Bearer HUSH-header", Cookie="s=HUSH-cookie", X_Region="HUSH-region"),
        body=body,
        description="Try HUSH-header, HUSH-body or HUSH-variable.",
    )
    found = imported(
        collection(
            login,
            request("Broken", "{{base}}/b", "POST", body={"mode": "raw", "raw": '{"a": HUSH-broken'}),
            request("Elsewhere", "https://me:HUSH-url@other.example/HUSH-auth"),
            auth={"type": "basic", "basic": pairs(username="HUSH-user", password="HUSH-auth", extra="{{pass}}")},
            variable=pairs(
                base="https://me:HUSH-base@d.example/v1?k=HUSH-k", tenant="HUSH-t", **{"pass": "HUSH-variable"}
            ),
        ),
        base_url="",
    )
    assert [candidate.standing for candidate in found.candidates] == ["new", "skipped", "skipped"]
    assert "hush" not in f"{found} {list(ImportedOperation.objects.values())}".lower()
    assert (found.base_url, found.credential["type"]) == ("https://d.example/v1", "basic")
    assert list(found.candidates[0].entry["input_schema"]["properties"]) == [
        *("segment_1", "segment_2", "tenant", "page", "X-Region", "password", "note", "by")
    ]


def test_versions_2_0_and_2_1_give_the_same_drafts():
    url = {
        "protocol": "https",
        "host": ["d", "example"],
        "port": "8443",
        "path": ["bins", ":id"],
        "query": pairs(q="1"),
    }
    new = collection(
        request("Get a bin", url, header=pairs(X_Zone="n")),
        auth={"type": "apikey", "apikey": pairs(key="K", value="v")},
    )
    old = collection(
        request("Get a bin", "https://d.example:8443/bins/:id?q=1", header="X-Zone: n\n"),
        auth={"type": "apikey", "apikey": {"key": "K", "value": "v"}},
    )
    found = previewed(new, base_url="")
    assert found == previewed({"collection": old}, base_url="")
    assert (found.base_url, found.credential["config"]["name"]) == ("https://d.example:8443", "K")
    assert found.candidates[0].entry["endpoint_config"]["path"] == "/bins/{id}"


def test_requests_with_one_address_and_name_stay_apart_and_folders_become_tags():
    twice = [request("List", "{{base}}/bins")] * 2
    description = collection({"name": "Bins", "item": twice})
    found = imported(description)
    assert len({candidate.name for candidate in found.candidates}) == 2
    assert found.candidates[0].entry["tags"] == ["Bins"]
    assert [candidate.standing for candidate in previewed(description).candidates] == ["unchanged"] * 2


def test_an_example_gives_types_and_requires_nothing():
    example = exact_json.dumps_text({"qty": 1, "rows": [{"sku": "a"}, {"gift": True}], "note": None})
    entry = only(collection(request("Add", "h/x", "POST", body={"mode": "raw", "raw": example}))).entry
    rows = {"type": "array", "items": {"type": "object", "properties": {"sku": TEXT, "gift": {"type": "boolean"}}}}
    assert entry["input_schema"] == {
        "type": "object",
        "properties": {"qty": {"type": "number"}, "rows": rows, "note": {}},
    }


@pytest.mark.parametrize(
    ("body", "endpoint"),
    [
        ({"mode": "urlencoded", "urlencoded": pairs(a="1")}, {"body_format": "form"}),
        ({"mode": "formdata", "formdata": [{"key": "a", "type": "file"}]}, {"params": {"a": {"in": "file"}}}),
        ({"mode": "raw", "raw": "<a/>", "options": {"raw": {"language": "xml"}}}, {"body_format": "text"}),
        ({"mode": "file", "file": {"src": "a.png"}}, {"body_format": "binary"}),
    ],
)
def test_each_kind_of_body_is_mapped(body, endpoint):
    assert (
        only(collection(request("Add", "h/x", "POST", body=body))).entry["endpoint_config"].items() >= endpoint.items()
    )
