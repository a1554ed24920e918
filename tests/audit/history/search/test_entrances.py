"""The page and the API, and who may read what through them."""

from decimal import Decimal

import pytest
from jsonschema import validate

from audit.alerts import raise_alert
from audit.history import followers
from audit.models import Alert, Entry, Tally
from audit.statistics import total
from reach_base.ids import new_id
from registry.models import Service
from routing.monitoring.statistics import of_services
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.http_service import Answer
from tests.support.searching import write

SEARCH, EXPORT, PAGE = "/v1/admin/history", "/v1/admin/history/export", "/admin/audit/entry/"


def give_shop_to_olga(shop):
    cast.person("olga", "owner")
    cast.configure(teams=[{"name": "care", "members": ["olga"]}])
    cast.configure(services=[cast.http_service("shop", shop.url, team="care")])


def test_a_call_is_found_at_once_with_its_numbers_exact(support, shop, approver):
    shop.on("POST", "/refunds", Answer({}))
    params = {"order_id": "A-1001/2", "amount": Decimal("12345678901234567.10")}
    reply = support.finished(support.call("refund_order", params))
    auditor = approver("aud", "auditor")
    page = auditor.get(SEARCH, q="a-1001/2", agent="support")
    assert [(entry["task_id"], entry["summary"]["params"]) for entry in page["entries"]] == [(reply["task_id"], params)]
    described = auditor.get("/v1/openapi.json")["paths"][SEARCH]["get"]
    validate(dict(page), described["responses"]["200"]["content"]["application/json"]["schema"])


def test_the_api_pages_by_cursor_and_names_what_is_wrong(approver):
    auditor = approver("aud", "auditor")
    for name in "abc":
        write(name, agent="x")
    first = auditor.get(SEARCH, agent="x", limit=2)
    last = auditor.get(SEARCH, agent="x", limit=2, cursor=first["next_cursor"])
    assert [entry["request_id"] for entry in first["entries"] + last["entries"]] == ["c", "b", "a"]
    assert last["next_cursor"] is None
    bad = [("limit", "501"), ("cursor", "9" * 30), ("cursor", "-1"), ("since", "soon"), ("user", "\x00"), ("x", "1")]
    for path, name, value in [*((SEARCH, *each) for each in bad), (EXPORT, "format", "xls")]:
        reply = auditor.get(path, **{name: value})
        assert (reply.http, reply["error"]["fields"][0]["field"]) == (400, name)
    assert not Entry.objects.filter(kind="export").exists()


def test_agents_and_approvers_read_nothing(support, approver):
    amy, visitor = approver("amy"), Visitor("amy", "approver")
    for path in (SEARCH, EXPORT):
        assert (support.get(path).http, amy.get(path).http) == (401, 403)
    answers = visitor.get(PAGE), visitor.get(url(Entry.objects.first())), visitor.send(f"{PAGE}export/", format="csv")
    assert [answer.status_code for answer in answers] == [403, 403, 403]
    assert not Entry.objects.filter(kind="export").exists()


def test_an_owner_reads_only_the_calls_to_their_services(shop, stranger, approver):
    give_shop_to_olga(shop)
    write("mine", {"note": "word own"}, service="shop", trace_id="t")
    write("theirs", {"note": "word foreign"}, service="vault", trace_id="t")
    write("opened", {"note": "word foreign"}, service="shop", trace_id="t", kind=Entry.Kind.PAYLOAD)
    stranger.call("query_order", {"order_id": "word foreign"}, trace_id="t")
    api, visitor = approver("olga", "owner"), Visitor("olga", "owner")
    for asked in ({}, {"q": "word"}, {"trace_id": "t"}, {"since": "2020-01-01"}):
        assert [entry["request_id"] for entry in api.get(SEARCH, **asked)["entries"]] == ["mine"]
        for text in (visitor.read(PAGE, **asked), api.http.get(EXPORT, params=asked).text):
            assert "word own" in text and "foreign" not in text
    assert api.get(SEARCH, service="vault")["entries"] == []
    assert b"".join(visitor.send(f"{PAGE}export/", format="jsonl")).count(b"\n") == 1
    assert [entry.request_id for entry in Entry.objects.all() if visitor.get(url(entry)).status_code != 404] == ["mine"]


def test_an_owner_without_services_finds_nothing(approver):
    write("theirs", service="vault")
    assert approver("olga", "owner").get(SEARCH)["entries"] == []


def test_the_owner_of_a_reused_name_reads_none_of_the_earlier_services_calls(store, approver):
    service = cast.http_service("shop", "http://127.0.0.1:9")
    cast.configure(services=[service])
    write("earlier", service="shop", task_id=(earlier := new_id()))
    followers.catch_up()
    raise_alert("error_rate", Alert.Severity.WARNING, "About the earlier one", service="shop")
    cast.configure(delete=[Service.objects.get()])
    owner = approver("olga", "owner")
    cast.configure(teams=[{"name": "care", "members": ["olga"]}], services=[service | {"team": "care"}])
    write("resolved late", service="shop", task_id=earlier, kind=Entry.Kind.RESOLUTION)
    write("later", service="shop", task_id=new_id())
    assert [entry["request_id"] for entry in owner.get(SEARCH)["entries"]] == ["later"]
    followers.catch_up()
    days = Tally.objects.filter(span=Tally.Span.DAY)
    assert (total(days).calls, total(of_services(days, ["shop"])).calls) == (2, 1)
    raise_alert("error_rate", Alert.Severity.WARNING, "About the later one", service="shop")
    alerts = Visitor("olga", "owner").read("/admin/audit/alert/")
    assert "the later one" in alerts and "the earlier one" not in alerts


def test_an_entrys_page_shows_its_attempts(store):
    write("retried", attempts=7531)
    assert "7531" in Visitor("aud", "auditor").read(url(Entry.objects.get(request_id="retried"))).replace(",", "")


@pytest.mark.parametrize(
    ("query", "message"),
    [("since=soon", "From must be a date"), ("cursor=x", "cursor is not one"), ("kind=<b>", "Kind must be one")],
)
def test_the_page_explains_a_bad_filter_and_keeps_what_was_typed(store, query, message):
    page = Visitor("aud", "auditor").read(f"{PAGE}?agent=support&{query}")
    assert message in page and 'value="support"' in page and "result_list" not in page


def test_filters_offer_only_the_names_that_a_person_may_know(shop, support, stranger):
    give_shop_to_olga(shop)
    cast.configure(services=[cast.http_service("vault", shop.url)])
    write(agent="support", service="shop", status="success", task_id=new_id())
    followers.catch_up()

    def offered(visitor, name, text=""):
        return visitor.get(f"{PAGE}choices/", {"filter": name, "text": text}).json()["choices"]

    auditor, owner = Visitor("aud", "auditor"), Visitor("olga", "owner")
    assert (offered(auditor, "agent"), offered(auditor, "service", "VAU")) == (["stranger", "support"], ["vault"])
    assert [offered(owner, name) for name in ("agent", "service", "actor")] == [["support"], ["shop"], []]
    assert auditor.get(f"{PAGE}choices/?filter=mac").status_code == 400
    assert Visitor("amy", "approver").get(f"{PAGE}choices/?filter=agent").status_code == 403
