"""Following pages, against a real Gitea and against services that page in other ways or wrongly."""

from contextlib import closing

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reach_base.problems import InvalidInput
from registry.adapters.http import HttpAdapter
from tests.support import cast
from tests.support.contract_calls import Driver, Gate
from tests.support.gitea import run_gitea
from tests.support.http_service import Answer, run_http_service
from tests.support.subjects import REPLY_CAP, SECRET, Case, Subject

KEY_IN_QUERY = {"type": "api_key", "secret": SECRET, "config": {"location": "query", "name": "key"}}
CURSOR = {"by": "cursor", "items": "data.rows", "next": "after"}


@pytest.fixture
def read(service):
    def outcome(pages, params=None, credential=None, action="read", **endpoint):
        with closing(Driver(HttpAdapter, Subject({"base_url": service.url}, None, credential))) as driver:
            return driver.outcome(Case({"path": "/list", "pages": pages, **endpoint}, params or {}, action=action))

    return outcome


def rows(*items, **fields):
    return Answer(json={"data": {"rows": list(items)}, **fields})


def test_gitea_is_read_by_link_and_by_number_and_a_cut_reaches_the_agent(store):
    with run_gitea() as gitea:
        login, names = {"Authorization": f"Bearer {gitea.token}"}, [f"label-{number}" for number in range(7)]
        with httpx.Client(base_url=gitea.api_url, headers=login, trust_env=False, timeout=60) as api:
            api.post("/user/repos", json={"name": "plans"}).raise_for_status()
            for name in names:
                api.post("/repos/robot/plans/issues", json={"title": name}).raise_for_status()

        def issues(**pages):
            return Case({"path": "/repos/robot/plans/issues", "query": {"limit": 3}, "pages": pages})

        cases = {"link": issues(by="link"), "page": issues(by="page"), "capped": issues(by="link", max_pages=2)}
        subject = Subject({"base_url": gitea.api_url}, None, {"type": "bearer", "secret": gitea.token})
        with closing(Gate("http", subject, cases)) as gate:
            link, page, capped = map(gate.call, cases)

    for whole in (link, page):
        assert sorted(issue["title"] for issue in whole["result"]) == names
        assert not whole["meta"]["truncated"]
    assert capped["result"] == link["result"][:6] and capped["meta"]["truncated"]
    assert "only the first 6 items were read: the limit of 2 pages was reached" in str(capped["meta"])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["link", "cursor", "page", "offset"]), st.integers(0, 9), st.integers(1, 4), st.integers(1, 5))
def test_the_result_is_the_whole_list_or_a_start_that_says_so(service, read, by, total, size, max_pages):
    def answer(request):
        position = int(request.query.get("at", [0])[0])
        start = (position - 1) * size if by == "page" else position
        after = start + size if start + size < total else None
        link = {"Link": after and f'</list?at={after}>; rel="next"'}
        return Answer({"data": {"rows": list(range(total))[start : start + size]}, "after": after}, headers=link)

    service.on("GET", "/list", answer)
    rule = (CURSOR if by == "cursor" else {"by": by, "items": "data.rows"}) | ({} if by == "link" else {"param": "at"})

    reply = read(rule | {"max_pages": max_pages})

    assert reply.value["data"]["rows"] == list(range(min(total, size * max_pages)))
    assert reply.truncated or total <= size * max_pages
    assert not reply.truncated or total > size * (max_pages - 1)


def test_a_cursor_stays_text_and_the_last_page_says_where_to_go_on(service, read):
    service.on("GET", "/list", rows(1, after="a&admin=1#/ü"), rows(after=0), rows(2, after="z"))

    reply = read(CURSOR | {"max_pages": 3}, {"zone": "n"})

    assert reply.value == {"data": {"rows": [1, 2]}, "after": "z"} and reply.truncated.endswith("there are more")
    assert [each.query.get("cursor") for each in service.requests] == [None, ["a&admin=1#/ü"], ["0"]]
    assert all(each.query["zone"] == ["n"] for each in service.requests)


def test_a_search_by_post_pages_in_its_body_until_told_there_is_no_more(service, read):
    service.on("POST", "/list", rows(1, after="a", has_more=True), rows(2, after="b", has_more=False))

    reply = read(CURSOR | {"in": "body", "more": "has_more"}, {"id": 9007199254740995}, method="POST")

    assert (reply.value["data"]["rows"], reply.truncated) == ([1, 2], None)
    assert service.requests[1].json() == {"id": 9007199254740995, "cursor": "a"}


def test_a_caller_can_go_on_from_where_a_reply_was_cut(service, read):
    service.on("GET", "/list", lambda request: Answer(json=request.query["page"]))

    reply = read({"by": "page", "max_pages": 2}, {"page": 3})

    assert reply.value == ["3", "4"] and reply.truncated.endswith("there may be more from page=5")
    assert read({"by": "page"}, {"page": "last"}).code == "invalid_params" and len(service.requests) == 2


def test_a_link_among_others_is_followed_with_the_credential(service, read):
    links = '</a>; rel="prev"; title="x, <y>", </list;v=2?after=1,2&key=stale>; REL="last next"'
    service.on("GET", "/list*", Answer(json=[1], headers={"Link": links}), Answer(json=[2]))

    assert read({"by": "link"}, credential=KEY_IN_QUERY).value == [1, 2]
    assert (service.requests[1].path, service.requests[1].query) == ("/list;v=2", {"after": ["1,2"], "key": [SECRET]})


def test_a_link_to_another_origin_is_not_followed(service, read):
    with run_http_service() as elsewhere:
        service.on("GET", "/list", rows(1, after="?p=2"), rows(2, after=f"{elsewhere.url}/list"))

        reply = read(CURSOR | {"by": "link"}, credential=KEY_IN_QUERY)

    assert reply.value["data"]["rows"] == [1, 2] and "away from the service's origin" in reply.truncated
    assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("answers", "items", "cut"),
    [
        ([Answer(json=[1]), Answer(status=404)], [1], None),
        ([Answer(json=[1]), Answer(json=None)], [1], None),
        ([Answer(json=[1])], [1], "repeated a page"),
        ([Answer(json=[1]), Answer(json=["x" * (REPLY_CAP - 5)])], [1], "would pass the limit of 65,536 bytes"),
    ],
)
def test_other_ways_for_a_list_to_end(service, read, answers, items, cut):
    service.on("GET", "/list", *answers)

    reply = read({"by": "page"})

    assert reply.value == items
    assert cut in reply.truncated if cut else reply.truncated is None


@pytest.mark.parametrize(
    ("second", "code"),
    [
        (Answer(status=503), "service_fault"),
        (Answer(status=404), "service_refused"),
        (Answer(json={"error": "busy"}), "unexpected_reply"),
        (rows(2, after={"id": 2}, has_more=True), "unexpected_reply"),
        (rows(2, has_more=True), "unexpected_reply"),
        (rows(2), "unexpected_reply"),
    ],
)
def test_a_bad_page_fails_the_call_and_is_not_taken_for_the_end(service, read, second, code):
    service.on("GET", "/list", rows(1, after="a", has_more=True), second)

    assert read(CURSOR | {"more": "has_more"}).code == code


def test_cursors_that_go_round_in_a_circle_repeat_no_item(service, read):
    service.on("GET", "/list", rows(1, after="a"), rows(2, after="b"), rows(3, after="a"))

    reply = read(CURSOR)

    assert reply.value["data"]["rows"] == [1, 2, 3] and "led back to an earlier page" in reply.truncated


def test_an_only_page_may_leave_its_list_out(service, read):
    service.on("GET", "/list", Answer(json={"total": 0}))

    assert read(CURSOR).value == {"total": 0}


def test_a_write_is_sent_once_whatever_its_reply_links_to(service, read):
    service.on("POST", "/list", rows(1, after="a"))

    assert read(CURSOR, method="POST", action="write").truncated
    assert len(service.requests) == 1


@pytest.mark.parametrize(
    ("endpoint", "said"),
    [
        ({"pages": {"by": "cursor"}}, "pages.next: is required"),
        ({"pages": {"by": "link", "param": "p"}}, "pages.param: is not used"),
        ({"pages": {"by": "link", "next": "next"}}, "pages.items: is required"),
        ({"pages": {"by": "page", "in": "body"}}, "pages.in: can be body only"),
        ({"pages": {"by": "page"}, "reply": "text"}, "pages: needs JSON"),
        ({"pages": {"by": "page"}, "method": "POST"}, "action: must be read"),
    ],
)
def test_paging_that_cannot_work_is_refused_when_saved(shop, endpoint, said):
    with pytest.raises(InvalidInput, match=said):
        cast.configure(capabilities=[cast.query_order(endpoint_config={"service": "shop", "path": "/x", **endpoint})])
