"""Registering a tool by form, through Django's test client."""

import base64
import sqlite3
from decimal import Decimal

import pytest
from django.contrib.sessions.models import Session

from audit.models import Entry
from reach_base.exact_json import same
from reach_base.schemas import object_schema
from reach_base.text.measures import estimate_tokens
from registry.adapters.base import Adapter, Reply
from registry.credentials.secrets import read_secrets
from registry.manifests.kinds import KINDS
from registry.models import Credential, Proposal, Service
from registry.proposals.entries import working_entry
from routing.calls.models import Call
from tests.reach_site.console.visitor import Visitor, _Inputs, errors
from tests.support import cast, plugins
from tests.support.http_service import Answer
from tests.support.programs import wait_until

START = "/admin/register/"
NOWHERE = "http://127.0.0.1:9"
SECRET = "hush-4711-hush"


def tool_url(name):
    return f"{START}tools/{name}/"


def stored(name, section="capabilities"):
    return working_entry(KINDS[section], name)


def row(number, **values):
    return {f"row-{number}-{name}": value for name, value in values.items()}


def press(visitor, path, response, **changes):
    """Goes on from the page that came back."""
    return visitor.submit(path, _Inputs(response.text).values, **changes)


def settled(visitor, path, response):
    wait_until(lambda: all(call.finished for call in Call.objects.all()), what="the test to end")
    return press(visitor, path, response)


class PigeonAdapter(Adapter):
    name, description = "pigeon", "Messages by bird."
    service_schema = object_schema(
        {
            "loft": {"type": "string"},
            "wind": object_schema({"knots": {"type": "number"}, "gusty": {"type": "boolean"}}),
        },
        "loft",
    )
    endpoint_schema = object_schema(
        {"birds": {"enum": [1, 2]}, "stops": {"type": "array", "items": {"type": "string"}}}
    )
    credential_schemas = {"ring": object_schema({"colour": {"type": "string"}}, "colour")}

    @classmethod
    def addresses(cls, config):
        return [config["loft"]]

    def execute(self, attempt):
        return Reply(None)

    def probe(self, login, deadline, path=None):
        pass


@pytest.fixture
def pigeon(tmp_path):
    with plugins.installed(tmp_path, PigeonAdapter.description, pigeon=f"{__name__}:PigeonAdapter"):
        yield


def test_a_made_up_adapter_needs_no_form_code(pigeon, admin):
    assert "Messages by bird." in admin.read(START)
    config = {"config.loft": "roof", "config.wind.knots": "2.50", "config.wind.gusty": "false"}
    owner = Visitor("olga", "owner")
    cast.configure(teams=[{"name": "care", "members": ["olga"]}])
    owner.submit(f"{START}new/pigeon/", name="post", **config)
    owner.submit(f"{START}services/post/credential/", secret=SECRET, **{"config.colour": "red"})
    route = {"endpoint_config.birds": "2", "endpoint_config.stops": "Ely\r\nYork"}
    owner.submit(f"{START}services/post/tool/", name="fly", do="publish", **route, **row(0, name="to", required="on"))
    assert stored("post", "services")["config"] == {"loft": "roof", "wind": {"knots": Decimal("2.5"), "gusty": False}}
    assert stored("post-key", "credentials")["config"] == {"colour": "red"}
    assert stored("fly")["endpoint_config"] == {"service": "post", "birds": 2, "stops": ["Ely", "York"]}
    assert stored("fly")["input_schema"] == {
        "type": "object",
        "properties": {"to": {"type": "string"}},
        "required": ["to"],
    }


def test_sql_declared_as_a_read_is_tested_read_only(gateway, admin, tmp_path):
    database = sqlite3.connect(tmp_path / "stock.db")
    database.executescript("CREATE TABLE stock (sku, qty); INSERT INTO stock VALUES ('A', 3)")
    cast.configure(services=[{"name": "stock", "adapter": "sql", "config": {"url": f"sqlite:///{tmp_path}/stock.db"}}])
    path = f"{START}services/stock/tool/"

    def test(statement):
        values = {"endpoint_config.statement": statement, **row(0, name="sku", required="on", value="A")}
        return settled(admin, path, admin.submit(path, name="level", action="read", do="test", **values))

    assert test("UPDATE stock SET qty = 0 WHERE sku = :sku").context_data["test"]["status"] == "failed"
    tested = test("SELECT qty FROM stock WHERE sku = :sku")
    assert tested.context_data["test"]["result"] == [{"qty": 3}]
    press(admin, path, tested, do="publish", output_schema="inferred")
    assert list(stored("level")["output_schema"]["items"]["properties"]) == ["qty"]
    assert stored("level")["state"] == "active"
    database.close()


@pytest.mark.parametrize(
    ("option", "type_", "config", "secret"),
    [
        (f"-H 'Authorization: Bearer {SECRET}'", "bearer", {}, SECRET),
        (f"-H 'authorization: token {SECRET}'", "api_key", {"name": "Authorization", "prefix": "token "}, SECRET),
        (f"-H 'X-API-Key: {SECRET}' -b 'sid={SECRET}'", "api_key", {"name": "X-API-Key"}, SECRET),
        (f"-u bo:{SECRET}", "basic", {"username": "bo"}, SECRET),
        (f"-u {SECRET}:", "api_key", {"prefix": "Basic "}, base64.b64encode(f"{SECRET}:".encode()).decode()),
        (f"-G -d key={SECRET}", "api_key", {"location": "query", "name": "key"}, SECRET),
    ],
)
def test_a_pasted_secret_goes_to_the_store_and_nowhere_else(admin, option, type_, config, secret):
    command = f"curl '{NOWHERE}/orders?again={secret}' -H 'Cookie: a={SECRET}' -H 'X-Copy: {secret}' {option}"
    page = admin.submit(START, name="orders", command=command)
    credential = Credential.objects.get()
    assert (credential.type, read_secrets(credential)) == (type_, {"secret": secret})
    assert credential.config.items() >= config.items()
    assert "Cookies were dropped" in page.text
    everywhere = [page.text, stored("orders"), credential.config, Session.objects.get().get_decoded(), admin.cookies]
    assert SECRET not in str(everywhere)
    assert secret not in str(everywhere)


@pytest.mark.parametrize(
    "option",
    [
        "-H 'Authentication: Bearer %s'",
        "-H 'X-Who: Token %s'",
        "-H 'X-Pass: %s'",
        "-H 'X-Shop: %s'",
        "-u '%s:api_token'",
        "-u '%s:$PASSWORD'",
        "-d 'user=bo&pass=%s'",
        "-d 'auth=%s'",
        "-d 'who=Bearer %s'",
        """--json '{"login": {"key": "%s"}}'""",
    ],
)
def test_a_short_secret_under_an_odd_name_is_nowhere_in_clear(owner, option):
    secret = "k3yAbc123xyz"
    page = owner.submit(START, name="orders", service_name="fresh", command=f"curl {NOWHERE}/a {option % secret}")
    proposed = list(Proposal.objects.values_list("name", "document"))
    assert "orders" in dict(proposed)
    assert secret not in str([page.text, dict(owner.session), proposed, list(Entry.objects.values())])


def test_a_paste_fills_in_the_path_and_typed_parameters(owner):
    body = '{"id": 7, "rush": true, "lines": [{"sku": "A"}], "password": "hush"}'
    command = f"curl -X PUT '{NOWHERE}/v2/orders/A17?limit=5&id=007' -H 'Shop-Version: 2' --json '{body}'"
    page = owner.submit(START, name="edit_order", command=command)
    assert stored("edit_order")["endpoint_config"] == {
        "service": "shop",
        "method": "PUT",
        "path": "/v2/orders/{order_id}",
        "headers": {"Shop-Version": "2"},
        "params": {"limit": {"in": "query"}, "id": {"in": "query"}, "body_id": {"in": "body", "name": "id"}},
    }
    rows = [form.initial for form in page.context_data["form"].parameters.formset]
    assert [(each["name"], each["type"], each["value"]) for each in rows] == [
        *[("order_id", "string", "A17"), ("limit", "number", "5"), ("id", "string", "007"), ("body_id", "number", "7")],
        *[("rush", "boolean", "true"), ("lines", "array", '[{"sku":"A"}]'), ("password", "string", "")],
    ]


def test_a_refused_paste_or_credential_shows_no_secret_and_saves_nothing(admin, teams):
    taken = admin.submit(START, name="query_order", command=f"curl http://127.0.0.1:10 -u bo:{SECRET}")
    broken = admin.submit(START, name="fresh", command=f"curl {NOWHERE} -u 'bo:{SECRET}")
    login = admin.submit(f"{START}services/shop/credential/?type=oauth2", secret=SECRET, private_key=SECRET)
    assert ("taken" in errors(taken)["name"], "quote" in errors(broken)["command"]) == (True, True)
    assert "config.token_url" in errors(login)
    assert SECRET not in taken.text + broken.text + login.text
    assert (Service.objects.count(), stored("fresh"), stored("shop-key", "credentials")["type"]) == (2, None, "api_key")


def test_a_placeholder_leads_to_the_credential_step(admin):
    page = admin.submit(START, name="orders", command=f'curl {NOWHERE}/orders -H "X-Token: $TOKEN"')
    assert not Credential.objects.exists()
    done = press(admin, page.redirect_chain[-1][0], page, secret=SECRET)
    assert (done.request["PATH_INFO"], Credential.objects.get().config["name"]) == (tool_url("orders"), "X-Token")


def test_reopening_keeps_what_the_form_cannot_show(admin, teams):
    properties = {
        "order_id": {"type": "string", "pattern": "^A", "description": "Two\nlines. "},
        "zone": {"type": ["array", "null"], "items": {"type": "string", "enum": ["n", "a, b"]}, "maxItems": 2},
        "size": {"$ref": "#/$defs/size"},
        "any": True,
    }
    schema = {"type": "object", "required": ["order_id"], "properties": properties, "$defs": {"size": {"minimum": 1}}}
    route = {"service": "shop", "path": "/orders/{order_id}", "query": {"v": 2, "w": "3"}, "success_when": "true"}
    route["params"] = {"zone": {"in": "query", "name": "z", "explode": False}}
    routes = [route, {"service": "vault", "path": "/orders/{order_id}"}]
    tool = cast.query_order(input_schema=schema, endpoint_config=routes, state="disabled")
    tool |= {"mask": [{"pattern": "x"}, "a", {"preset": "cards"}], "output_schema": {"type": "object"}, "cost": 2}
    cast.configure(capabilities=[tool | {"rename": {"dc:title": "title"}, "requires_approval": False}])
    before = stored("query_order")
    assert "Saved query_order" in admin.submit(tool_url("query_order"), do="publish").text
    assert same(stored("query_order"), before)

    edits = row(1, name="zones", description="Where.") | row(3, remove="on") | {"mask": "a\r\nb"}
    admin.submit(tool_url("query_order"), do="publish", **edits)
    after = stored("query_order")
    assert after["input_schema"] == schema | {
        "properties": {
            "order_id": properties["order_id"],
            "zones": properties["zone"] | {"description": "Where."},
            "size": properties["size"],
        }
    }
    assert after["endpoint_config"][0] == route | {"params": {"zones": route["params"]["zone"]}}
    assert after["mask"] == ["a", "b", {"pattern": "x"}, {"preset": "cards"}]


def test_an_implied_read_becomes_a_write_with_its_method(admin, teams):
    admin.submit(tool_url("query_order"), do="publish", **{"endpoint_config.method": "POST"})
    assert stored("query_order")["action"] == "write"


def test_bad_input_is_named_and_nothing_typed_is_lost(admin, teams):
    path, before = tool_url("query_order"), stored("query_order")
    opened = admin.open_form(path)
    page = admin.submit(path, do="publish", description="Typed.", **{"endpoint_config.path": "/{nope}"})
    assert "{nope} is not a parameter" in errors(page)["endpoint_config.path"]
    assert "Typed." in page.text
    assert "must be of the parameter" in admin.submit(path, do="publish", **row(0, type="number", choices="x")).text
    assert "no reply to take" in errors(admin.submit(path, do="publish", output_schema="inferred"))["output_schema"]
    assert stored("query_order") == before
    cast.configure(capabilities=[cast.query_order(description="Someone else's.")])
    assert "changed since you opened" in admin.submit(path, opened, do="publish").text
    assert stored("query_order")["description"] == "Someone else's."


def test_a_write_is_asked_about_first_and_a_confirmation_sends_only_that_once(gateway, admin, shop):
    path = tool_url("refund_order")
    asked = admin.submit(path, do="test", action="read", **row(0, value="A1"), **row(1, value="25.10"))
    confirmed = asked.context_data["confirmation"]
    assert "This is a write" in press(admin, path, asked, confirmed=confirmed, **row(1, value="999")).text
    assert not Call.objects.exists()
    for _ in range(2):
        settled(admin, path, press(admin, path, asked, confirmed=confirmed))
    sent = [request.json() for request in shop.requests if request.method == "POST"]
    assert sent == [{"order_id": "A1", "amount": Decimal("25.10")}]


def test_only_the_tester_downloads_the_file_that_a_test_got(gateway, admin, owner, shop):
    shop.on("POST", "/page", Answer(body=b"<script>", headers={"Content-Type": "image/png"}))
    path, values = (
        tool_url("refund_order"),
        {"endpoint_config.path": "/page", **row(0, value="A1"), **row(1, value="5")},
    )
    asked = admin.submit(path, do="test", **values)
    page = settled(admin, path, press(admin, path, asked, confirmed=asked.context_data["confirmation"]))

    link = f"{START}files/{page.context_data['files'][0]['file']}/"
    assert f'href="{link}"' in page.text
    fetched = admin.get(link)
    assert (fetched.getvalue(), fetched["Content-Type"]) == (b"<script>", "application/octet-stream")
    assert owner.get(link).status_code == 404


def test_an_owner_can_cancel_a_waiting_test_that_nobody_else_can_open(owner, admin):
    path = tool_url("refund_order")
    values = {"endpoint_config.path": "/payouts", **row(0, value="A1"), **row(1, value="5")}
    asked = owner.submit(path, do="test", **values)
    press(owner, path, asked, confirmed=asked.context_data["confirmation"])
    assert "someone other than you approves" in owner.read(path)
    assert admin.submit(path, do="cancel", task=Call.objects.get().pk).context_data["test"] == {}
    assert owner.submit(path, do="cancel").context_data["test"]["status"] == "cancelled"


@pytest.mark.parametrize("role", ["approver", "auditor"])
def test_only_owners_and_admins_may_register(teams, role):
    visitor = Visitor("vic", role)
    paths = [START, f"{START}new/http/", f"{START}services/shop/credential/", tool_url("query_order")]
    assert {visitor.get(path).status_code for path in paths} == {403}


def test_a_tool_that_also_uses_another_teams_service_is_out_of_reach(owner):
    assert owner.get(tool_url("shop_or_vault")).status_code == 404
    assert "vault" not in owner.read(START)
    assert tool_url("query_order") in owner.read(START)


def advice(visitor, name, **changes):
    return visitor.submit(tool_url(name), do="refresh", **changes).json()["parts"]["advice"]


def test_advice_follows_the_text_and_never_blocks(owner):
    bare = advice(owner, "refund_order", description="Refund. " * 40, **row(0, description="字" * 21))
    for line in (
        "when to use",
        "when not to",
        "what it changes",
        "about 80 tokens",
        "order_id is about 21",
        ": amount",
    ):
        assert line in bare
    described = row(0, description="Its number.") | row(1, description="In euros.")
    english = "Pays back. Use when a customer returns goods. Not for vouchers. Cannot be undone."
    for text in (english, "退款。用于顾客退货时。不适用于代金券。不可撤销。"):
        assert "Nothing to suggest" in advice(owner, "refund_order", description=text, **described)
    assert "when to use" in advice(owner, "refund_order", description="Do not use when it is unpaid.")
    owner.submit(tool_url("refund_order"), do="publish", description="Refund.")
    assert (stored("refund_order")["description"], Proposal.objects.count()) == ("Refund.", 0)


def test_a_near_duplicate_is_named_only_if_the_person_may_see_it(owner, admin):
    route = {"service": "vault", "path": "/orders/{order_id}"}
    cast.configure(
        capabilities=[cast.query_order(name="open_vault", endpoint_config=route, description="查询金库的余额")]
    )
    assert "like query_order" in advice(owner, "refund_order", description="The status of one order")
    assert "like open_vault" in advice(admin, "refund_order", description="查询金库的余额。")
    assert "vault" not in advice(owner, "refund_order", description="查询金库的余额。")


def test_the_token_estimate_is_the_documented_one():
    assert [estimate_tokens(text) for text in ("Status of one order.", "查询订单状态。", "A 1234567")] == [5, 7, 4]


def test_a_pasted_list_gets_a_rule_for_its_pages_that_saving_keeps(owner):
    page = owner.submit(START, name="list_orders", command=f"curl '{NOWHERE}/orders?page=1&per_page=10'")
    assert "Its pages are followed by page number (page)" in page.text
    saved = owner.submit(tool_url("list_orders"), description="Orders.", do="draft")
    assert not errors(saved) and stored("list_orders")["description"] == "Orders."
    rule = {"by": "page", "param": "page", "size_param": "per_page", "inferred": True}
    assert stored("list_orders")["endpoint_config"]["pages"] == rule


def test_a_proxys_login_is_entered_beside_the_services_own(admin, teams):
    form = f"{START}services/shop/credential/"
    assert admin.get(f"{form}?type=proxy").status_code == 404
    service = cast.http_service("shop", NOWHERE, config={"base_url": NOWHERE, "proxy": NOWHERE})
    cast.configure(services=[service], credentials=[cast.shop_key()])
    page = admin.submit(f"{form}?type=proxy", secret=SECRET, **{"config.username": "ann"})
    assert SECRET not in page.text and stored("shop-key", "credentials")["type"] == "api_key"
    login = Credential.objects.get(name="shop-proxy")
    assert (login.type, login.config, read_secrets(login)) == ("proxy", {"username": "ann"}, {"secret": SECRET})
