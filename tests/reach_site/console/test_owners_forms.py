"""An owner never reads or writes YAML or JSON: forms have controls, and values and differences have labels."""

import re
from html import unescape

import pytest
from django.utils.html import strip_tags

from reach_base import exact_json
from reach_base.pages.display import page_url
from reach_base.text.curl import parse_curl
from reach_site.console.guided.curl_drafts import Pasted
from registry.adapters import adapter_class
from registry.admin.differences import Labeller
from registry.importers import import_operations, preview, read_file
from registry.manifests.kinds import KINDS
from registry.models import Capability, Credential, Proposal, Service
from registry.proposals import proposed_secrets
from tests.reach_site.console.test_guided_form import NOWHERE, SECRET, START, press, row, stored, tool_url
from tests.reach_site.console.test_importing import place, upload
from tests.reach_site.console.visitor import errors, url
from tests.support import cast
from tests.support.descriptions import INTEGER, openapi, operation, published_description, record

LINE = {
    "type": "object",
    "required": ["sku"],
    "properties": {"sku": {"type": "string", "x-origin": "erp"}, "qty": {"type": "integer", "exclusiveMinimum": 0}},
}
SCHEMA = {
    "type": "object",
    "required": ["order_id"],
    "properties": {
        "order_id": {"type": "string"},
        "lines": {"type": "array", "items": LINE},
        "filter": {"$ref": "#/$defs/filter"},
    },
    "allOf": [{"properties": {"note": {"type": "string"}}}],
    "$defs": {
        "filter": {"type": "object", "properties": {"not": {"$ref": "#/$defs/filter"}, "tag": {"enum": ["a", 1]}}}
    },
}
ROUTE = {"service": "shop", "method": "POST", "path": "/orders/{order_id}"}
RICH = {
    "name": "edit_order",
    "input_schema": SCHEMA,
    "endpoint_config": [ROUTE | {"success_when": "result.ok"}, ROUTE | {"path": "/old/{order_id}", "query": {"v": 2}}],
    "mask": ["customer.phone", {"pattern": "ACC-[0-9]+"}],
    "rate_limit": {"capacity": 2, "refill_per_sec": 1},
    "triggers": [{"keywords": ["edit", "order"]}],
    "output_schema": {"type": "object", "properties": {"ok": {"type": "boolean"}}},
}


def visible(html):
    return " ".join(
        unescape(
            strip_tags(
                re.sub(r"<(script|style)\b.*?</\1>|<textarea[^>]* hidden.*?</textarea>", "", html, flags=re.DOTALL)
            )
        ).split()
    )


def test_no_page_that_an_owner_reaches_speaks_yaml_or_json(owner):
    cast.configure(capabilities=[RICH | {"mask": ["x"], "input_schema": SCHEMA | {"required": ["order_id", "lines"]}}])
    cast.configure(capabilities=[RICH])
    owner.submit(tool_url("edit_order"), do="publish", **row(1, required="on"), **{"rate_limit.capacity": "5"})
    owner.submit(f"{START}services/shop/", finish="1", health_check="{}")
    owner.submit(f"{START}services/shop/credential/", finish="1", **{"config.name": "X-Key"})
    tool = Capability.objects.get(name="edit_order")
    rows = [tool, Service.objects.get(name="shop"), Credential.objects.get(name="shop-key"), *Proposal.objects.all()]
    assert len(rows) == 6
    paths = [*map(url, rows), url(tool, "versions"), *(page_url(each, "add") for each in rows[:3])]
    edits = [dict(owner.get(url(each)).context_data["buttons"])["Edit"] for each in rows[3:]]
    assert all(path.startswith(START) for path in edits)

    for path in [*paths, *edits]:
        html = owner.read(path)
        assert "<pre" not in html, path
        jargon = re.search(
            r"""YAML|JSON (Schema|object)|as JSON|\w+_schema|endpoint_config|\{["'\w]+:|type: object""", visible(html)
        )
        assert not jargon, (path, jargon.string[max(jargon.start() - 60, 0) : jargon.end() + 40])


def test_differences_are_labelled_and_leave_nothing_out(teams):
    properties = SCHEMA["properties"] | {"lines": {"type": "array", "items": LINE | {"required": ["qty"]}}, "<b>": {}}
    after = RICH | {
        "input_schema": SCHEMA | {"properties": properties},
        "endpoint_config": [RICH["endpoint_config"][0], ROUTE | {"path": "/old/{order_id}", "query": {"v": "2"}}],
        "mask": ["customer.phone", {"pattern": "ACC\u202e"}],
        "fallback": {"value": {}},
    }
    found = Labeller(KINDS["capabilities"]).differences(RICH, after)
    assert {visible(each.label).replace(" › ", "/"): (each.old, each.new) for each in found} == {
        "Parameters/lines/Each item/qty/Required": (None, "Yes"),
        "Parameters/lines/Each item/sku/Required": ("Yes", None),
        "Parameters/<b>": (None, "Any value"),
        "Route 2/Fixed query values/v": ("2", "“2”"),
        "Hidden/Item 2/Pattern": ("ACC-[0-9]+", "ACC\\u202e"),
        "Fallback/A fixed result": (None, "None"),
    }


def test_editing_a_nested_field_keeps_all_that_the_form_does_not_show(owner):
    cast.configure(capabilities=[RICH])
    before, path = stored("edit_order"), tool_url("edit_order")
    details = exact_json.loads(owner.open_form(path)["row-1-details"])
    details["fields"][0] |= {"name": "code", "description": "The article."}
    details["fields"].append({"name": "gift", "type": "boolean", "default": False})

    owner.submit(path, do="draft", **row(1, details=exact_json.dumps_text(details | {"maxItems": 9})))

    code, gift = LINE["properties"]["sku"] | {"description": "The article."}, {"type": "boolean", "default": False}
    line = LINE | {"required": ["code"], "properties": {"code": code, "qty": LINE["properties"]["qty"], "gift": gift}}
    properties = SCHEMA["properties"] | {"lines": {"type": "array", "items": line, "maxItems": 9}}
    assert stored("edit_order") == before | {"input_schema": SCHEMA | {"properties": properties}}


@pytest.mark.parametrize("name", ["qdrant-3.0.json", "adyen-transfers-3.1.json"])
def test_the_largest_imported_tools_are_saved_again_unchanged(admin, name):
    found = preview(cast.HOST, read_file(published_description(name)), "api", base_url=NOWHERE)
    largest = sorted(found.importable, key=lambda each: len(str(each.entry["input_schema"])))[-2:]
    import_operations(cast.HOST, found, [each.key for each in largest])
    for each in largest:
        before = stored(each.name)
        assert "is saved" in admin.submit(tool_url(each.name), do="draft").text
        assert exact_json.same(stored(each.name), before)


def test_an_imported_login_and_ways_of_sending_a_body_survive_their_forms(admin):
    file = {"type": "string", "format": "binary"}
    either = {"schema": record(scan=file, rows={"type": "array", "items": record(size=INTEGER)})}
    bodies = {
        "put": {"image/png": {"schema": file}, "image/jpeg": {"schema": file}},
        "patch": {"application/json": either, "multipart/form-data": either},
        "post": {},
    }
    item = {method: operation(method, requestBody={"content": content}) for method, content in bodies.items()}
    key = {"type": "apiKey", "in": "header", "name": "Authorization", "description": 'With the prefix "Token"'}
    description = openapi({"/bins": item}, servers=[{"url": NOWHERE}], components={"securitySchemes": {"key": key}})
    admin.send(place(upload(admin, description, name="depot")), chosen="0 1 2")

    admin.submit(f"{START}services/depot/credential/", secret=SECRET)
    assert Credential.objects.get(service__name="depot").config["prefix"] == "Token "
    for name in bodies:
        before = stored(name)
        assert "is saved" in admin.submit(tool_url(name), do="draft").text
        assert stored(name) == before


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        (row(0, required=""), "Tick Required: the endpoint needs a value for it."),
        ({"endpoint_config.path": "/{nope}"}, "{nope} is not a parameter under Parameters"),
        ({"endpoint_config.path": "/a?b"}, "put fixed values in “Fixed query values”"),
        ({"routes": '[{"service": "shop"}]'}, "Item 1 › Path: is required"),
        ({"routes": '[{"service": "vault", "path": "/"}]'}, "Endpoint: there is no service"),
        ({"routes": "7"}, "This cannot be read."),
        ({"patterns": '[{"pattern": "("}]'}, "Item 1 › Pattern: is not a valid regular expression"),
        ({"rate_limit.refill_per_sec": ""}, "Is required"),
        (row(1, details='{"minItems": "x"}'), "Fewest items: must be a whole number, not text"),
        (row(0, details='{"fields": [{"name": "a", "type": "string"}]}'), "Fields: only a group"),
        (row(0, details='{"pattern": "("}'), "Pattern: "),
    ],
)
def test_a_refusal_is_in_the_forms_own_words(owner, typed, said):
    cast.configure(capabilities=[RICH | {"endpoint_config": ROUTE}])
    page = visible(owner.submit(tool_url("edit_order"), do="publish", **typed).text)
    assert said in page
    assert not re.search("_schema|endpoint_config", page)
    assert not Proposal.objects.exists()


@pytest.mark.parametrize(
    ("pasted", "path", "examples"),
    [
        ("/api/orders/123.json", "/api/orders/{order_id}.json", {"order_id": "123"}),
        ("/rest/api/3/issue", "/rest/api/3/issue", {}),
        ("/rest/api/3/issue/10", "/rest/api/3/issue/{issue_id}", {"issue_id": "10"}),
        ("/2/users/7/tweets", "/2/users/{user_id}/tweets", {"user_id": "7"}),
        ("/2010-04-01/categories/:id.xml", "/2010-04-01/categories/{id}.xml", {}),
        ("/v1/batches/7:cancel", "/v1/batches/{batch_id}:cancel", {"batch_id": "7"}),
        ("/days/2030-06-30/sales.csv", "/days/{day_id}/sales.csv", {"day_id": "2030-06-30"}),
        ("/users/bo@mail.zip", "/users/{user_id}", {"user_id": "bo@mail.zip"}),
        ("/api/7", "/api/{api_id}", {"api_id": "7"}),
    ],
)
def test_a_pasted_path_keeps_its_version_and_its_format(pasted, path, examples):
    found = Pasted(parse_curl(f"curl {NOWHERE}{pasted}"))
    assert (found.endpoint["path"], found.examples) == (path, examples)


@pytest.mark.parametrize(
    ("statement", "action"),
    [
        ("-- update the view\n(select 'delete' from t)", "read"),
        ("WITH a AS (SELECT 1) SELECT * FROM a", "read"),
        ("WITH a AS (DELETE FROM t RETURNING 1) SELECT * FROM a", "write"),
        ("SELECT * FROM t FOR UPDATE", "write"),
        ("SELECT * INTO copy FROM t", "write"),
        ("SELECT nextval('s')", "write"),
        ("CALL tidy()", "write"),
    ],
)
def test_only_a_plain_query_is_offered_as_a_read(statement, action):
    assert adapter_class("sql").suggested_action({"statement": statement}) == action


def test_the_sql_form_asks_for_the_user_and_a_select_is_a_read_until_it_is_edited(owner):
    login = f"{START}services/stock/credential/"
    asked = owner.submit(f"{START}new/sql/", name="stock", **{"config.url": "postgresql://127.0.0.1:9/stock"})
    assert [field.name for field in asked.context_data["config"].main] == ["config.username"]
    refused = owner.submit(login, secret=SECRET)
    assert "required" in errors(refused)["config.username"]
    press(owner, login, refused, **{"config.username": "reader"})
    assert proposed_secrets.decrypt_secrets(Proposal.objects.get(name="stock-key")) == {"secret": SECRET}

    select = {"endpoint_config.statement": "SELECT qty FROM stock"}
    assert "this is a read" in owner.submit(f"{START}services/stock/tool/", name="level", do="draft", **select).text
    assert stored("level")["action"] == "read"
    owner.submit(tool_url("level"), do="draft", action="write")
    owner.submit(tool_url("level"), do="draft", description="It calls a function that writes.")
    assert stored("level")["action"] == "write"
    owner.submit(tool_url("level"), do="draft", action="")
    owner.submit(tool_url("level"), do="draft", **{"endpoint_config.statement": "UPDATE stock SET qty = 0"})
    assert stored("level")["action"] == "write"


def test_an_owner_adds_a_second_credential_and_edits_it_while_it_waits(owner):
    path = f"{START}services/shop/credential/"
    assert f"{path}?new=1" in owner.read(page_url(Credential, "add"))
    owner.submit(f"{path}?new=1&type=bearer", secret=SECRET, access="read", finish="1")
    stale = owner.open_form(edit := f"{path}?name=shop-key-2")
    owner.submit(edit, expires_at="2099-01-01")
    assert "changed since you opened" in owner.submit(edit, stale, description="Late.").text

    proposal = Proposal.objects.get()
    assert (proposal.status, proposal.document["access"], proposal.document["expires_at"][:4]) == (
        "pending",
        "read",
        "2099",
    )
    assert proposed_secrets.decrypt_secrets(proposal) == {"secret": SECRET}
    assert owner.get(f"{path}?name=vault-key").status_code == 404


def test_an_import_that_needs_a_login_leads_to_the_credential_step_filled_in(owner):
    description = {
        "openapi": "3.0.0",
        "info": {"title": "Depot", "version": "1"},
        "servers": [{"url": NOWHERE}],
        "paths": {"/bins": {"get": {"operationId": "list_bins", "responses": {"200": {"description": "Bins"}}}}},
        "security": [{"key": []}],
        "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Depot-Key"}}},
    }
    imported = owner.send(place(upload(owner, description, name="depot")), chosen="0")
    path = f"{START}services/depot/credential/"
    assert f'href="{path}">Add the credential of depot</a>' in imported.text
    assert owner.open_form(path)["config.name"] == "X-Depot-Key"


def test_what_is_kept_while_a_page_is_left_is_encrypted_and_leads_nowhere_else(owner):
    path = f"{START}services/shop/credential/"
    owner.submit(path, leave=START, secret=SECRET, description="Half typed")
    assert not re.search(f"{SECRET}|Half", str(dict(owner.session)))
    back = owner.read(path)
    assert "Half typed" in back and "secret-kept" in back and SECRET not in back
    assert not Proposal.objects.exists()
    elsewhere = owner.post(START, owner.open_form(START) | {"leave": "https://elsewhere.example/"})
    assert elsewhere.status_code == 200
