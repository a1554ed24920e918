"""What a reply says about the rest of a list: read alone, and by a rule that an import inferred."""

from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from registry.adapters import lists
from registry.adapters.base import Attempt, More
from registry.adapters.http import HttpAdapter
from tests.support.contract_calls import Driver
from tests.support.http_service import HANG, Answer
from tests.support.subjects import SECRET, Case, Subject

TEN = [{"id": number} for number in range(10)]
NUMBER, TEXT = {"type": "integer"}, {"type": "string"}
PAGED = {"page": NUMBER, "limit": NUMBER}
BY_PAGE = {"by": "page", "size_param": "limit", "inferred": True}


@pytest.fixture
def read(service):
    with closing(Driver(HttpAdapter, Subject({"base_url": service.url}, None, None))) as driver:

        def outcome(takes, values=None, credential=None, seconds=20, **endpoint):
            schema = {"type": "object", "properties": takes}
            return driver.outcome(
                Case({"path": "/list", **endpoint}, values or {}, input_schema=schema), credential, seconds
            )

        yield outcome


def link(**relations):
    return {"Link": ", ".join(f'<{url}>; rel="{name}"' for name, url in relations.items())}


@pytest.mark.parametrize(
    ("body", "headers", "takes", "params", "more"),
    [
        (TEN, link(next="/list?page=2") | {"X-Total-Count": "121"}, {"page": NUMBER}, {}, More(121, {"page": 2})),
        (TEN, link(next="/list?page=2") | {"X-Total-Count": "121"}, {}, {}, More(121)),
        (TEN, link(next="https://public.example/x?page=2&sort=id"), {"page": TEXT}, {}, More(None, {"page": "2"})),
        (TEN, link(next="/list?page=2&cursor=a"), {"page": NUMBER}, {}, More()),
        (TEN, link(next="/list?since=9&limit=10"), {"since": NUMBER}, {}, More(None, {"since": 9})),
        (TEN, {"X-Total": "30", "X-Next-Page": "3"}, {"page": NUMBER}, {"page": 2}, More(30, {"page": 3})),
        (TEN, {"X-Total-Count": "30"}, {"page": NUMBER | {"default": 0}}, {}, More(30, {"page": 1})),
        (TEN, {"X-Total-Count": "30"}, {"page": NUMBER}, {}, More(30)),
        (TEN, {"Content-Range": "10-19/30"}, {"offset": NUMBER}, {"offset": 10}, More(30, {"offset": 20})),
        ([], {"X-Total-Count": "30"}, {"limit": NUMBER}, {"limit": 0}, More(30)),
        ({"items": TEN, "total": 121}, {}, {}, {}, More(121)),
        (
            {"count": 30, "next": "http://h/list?offset=10", "results": TEN},
            {},
            {"offset": NUMBER},
            {},
            More(30, {"offset": 10}),
        ),
        ({"data": TEN, "has_more": True}, {}, {"starting_after": TEXT}, {}, More(None, {"starting_after": "9"})),
        (
            {"members": [], "response_metadata": {"next_cursor": "c="}},
            {},
            {"cursor": TEXT},
            {},
            More(None, {"cursor": "c="}),
        ),
        ({"files": TEN, "nextPageToken": "007"}, {}, {"pageToken": TEXT}, {}, More(None, {"pageToken": "007"})),
        (
            {"value": TEN, "@odata.count": 12, "@odata.nextLink": "/list?$skip=10"},
            {},
            {"$skip": NUMBER},
            {},
            More(12, {"$skip": 10}),
        ),
        (
            {"startAt": 10, "total": 21, "issues": TEN},
            {},
            {"startAt": NUMBER},
            {"startAt": 10},
            More(21, {"startAt": 20}),
        ),
        (
            {"code": 0, "data": {"list": TEN, "count": 11, "pageIndex": 1}},
            {},
            {"pageIndex": NUMBER},
            {},
            More(11, {"pageIndex": 2}),
        ),
        ({"entry": TEN, "link": [{"relation": "next", "url": "http://h/?_getpages=a"}]}, {}, {}, {}, More()),
        ({"items": TEN, "metadata": {"continue": "e"}}, {}, {"continue": TEXT}, {}, More(None, {"continue": "e"})),
        # The service may give fewer than were asked for, or always this few.
        (TEN, {"X-Total-Count": "110"}, PAGED, {"page": 1, "limit": 100}, More(110, {"page": 2})),
        (TEN, {"X-Total-Count": "110"}, PAGED, {"page": 2, "limit": 100}, More(110, {"page": 3})),
        (TEN[:5], {"X-Total-Count": "15"}, PAGED, {"page": 2}, More(15, {"page": 3})),
        (TEN[:3], {"X-Total-Count": "13"}, PAGED | {"n": NUMBER}, {"page": 2, "n": 3}, More(13, {"page": 3})),
        # The list ends here.
        (TEN[:1], {"X-Total-Count": "121"}, PAGED, {"page": 13}, None),
        (TEN[:7], {"X-Total-Count": "107"}, PAGED, {"page": 3}, None),
        (TEN[:5], {"X-Total-Count": "25"}, {"page": NUMBER, "limit": {"default": 10}}, {"page": 3}, None),
        (TEN[:5], {"X-WP-Total": "25", "X-WP-TotalPages": "3"}, PAGED, {"page": 3}, None),
        (TEN, {"X-Total-Count": "30"}, {"page": NUMBER | {"default": 0}}, {"page": 2}, None),
        (TEN, {"X-Total-Count": "10"}, {}, {}, None),
        (
            TEN[:1],
            link(first="/list", prev="/list?page=12") | {"X-Total-Count": "121"},
            {"page": NUMBER},
            {"page": 13},
            None,
        ),
        (TEN[:1], {"X-Total-Count": "121"}, {"page": NUMBER, "limit": NUMBER}, {"page": 13, "limit": 10}, None),
        (TEN[:1], {"X-Total-Count": "121"}, {"page": NUMBER, "size": NUMBER}, {"page": 12, "size": 10}, None),
        ([], {"X-Total-Count": "121"}, {"page": NUMBER}, {"page": 14}, None),
        ({"items": TEN, "total": 30}, {}, {"offset": NUMBER}, {"offset": 20}, None),
        ({"count": 30, "next": None, "results": TEN}, {}, {}, {}, None),
        ({"data": TEN, "has_more": False, "next_cursor": "for-later"}, {}, {"cursor": TEXT}, {}, None),
        ({"members": TEN, "response_metadata": {"next_cursor": ""}}, {}, {}, {}, None),
        # These are not about pages.
        ({"id": 7, "items": TEN, "total": 40}, link(next="/orders/8"), {}, {}, None),
        ({"customer": "Ann", "items": TEN, "total": 40}, {}, {}, {}, None),
        ({"items": [{"price": 15}, {"price": 20}], "total": 40}, {}, {}, {}, None),
        ({"items": [{"n": 2}, {"n": 3}], "total_items": 5}, {}, {}, {}, None),
        ({"rows": [{"amount": 2}, {"amount": 3}], "total": 5}, {}, {"page": NUMBER}, {}, None),
        ({"limit": 5000, "total": 1200, "charges": [{"amount": 7}]}, {}, {}, {}, None),
        ({"title": "Set-up", "steps": TEN, "next": "confirm"}, {}, {}, {}, None),
        (TEN, {"Content-Range": "bytes 0-9/500", "X-Total-Count": "-1"} | link(preload="/a.css"), {}, {}, None),
    ],
)
def test_a_reply_says_when_the_service_has_more_and_how_to_get_it(service, read, body, headers, takes, params, more):
    service.on("GET", "/list", Answer(json=body, headers=headers))

    reply = read(takes, params)

    assert (reply.value, reply.more, reply.truncated, len(service.requests)) == (body, more, None, 1)


def test_next_uses_the_tools_own_names_and_leaves_out_the_credential(service, read):
    service.on("GET", "/list", Answer(json=TEN, headers=link(next=f"/list?key={SECRET}&page%5Bnumber%5D=2")))
    key = {"type": "api_key", "secret": SECRET, "config": {"location": "query", "name": "key"}}

    reply = read({"sheet": NUMBER}, credential=key, params={"sheet": {"in": "query", "name": "page[number]"}})

    assert reply.more == More(None, {"sheet": 2})


def test_a_graphql_connection_tells_of_more_too():
    attempt = Attempt({}, {}, None, True, input_schema={"properties": {"after": TEXT}})

    def more(goes_on):
        issues = {"nodes": TEN, "totalCount": 121, "pageInfo": {"hasNextPage": goes_on, "endCursor": "Y3Vy"}}
        return lists.more_in({"repository": {"issues": issues}}, attempt)

    assert (more(True), more(False)) == (More(121, {"after": "Y3Vy"}), None)


NAMES = st.sampled_from(
    [
        "items",
        "data",
        "total",
        "next",
        "page",
        "meta",
        "links",
        "has_more",
        "cursor",
        "offset",
        "limit",
        "href",
        "id",
        "link",
        "rel",
    ]
)
SCALARS = st.none() | st.booleans() | st.integers(-1, 3) | st.sampled_from(["", "1", "next", "/a?page=2", "http://["])


@settings(max_examples=150)
@given(st.recursive(SCALARS, lambda part: st.lists(part, max_size=2) | st.dictionaries(NAMES, part), max_leaves=12))
def test_any_reply_can_be_searched_for_signs(value):
    takes = {"page": NUMBER, "offset": True, "starting_after": {"anyOf": [TEXT, True]}}

    more = lists.more_in(value, Attempt({}, {}, None, True, input_schema={"properties": takes}))

    assert more is None or (more.next or {}).keys() <= takes.keys()


def serve_list(service, style, sign, total, cap):
    """A list that is paged in one style, gives one kind of sign, and has at most `cap` items to a page."""

    def answer(request):
        asked = {name: int(values[0]) for name, values in request.query.items()}
        size, first = min(asked.get("limit", cap), cap), int(style == "from 1")
        name = "page" if style.startswith("from") else style
        start = (max(asked.get(name, first), first) - first) * (size if name == "page" else 1)
        items = [{"id": number, "views": len(service.requests)} for number in range(total)[start : start + size]]
        after = (start // size + first + 1 if name == "page" else start + size) if start + size < total else None
        headers = {
            "link": link(next=f"/list?{name}={after}&limit={size}") if after else {},
            "total": {"X-Total-Count": str(total)},
            "own length": {"X-Total-Count": str(len(items))},
        }
        fields = {"next_cursor": after and str(after)} if style == "cursor" else {}
        fields |= {"has_more": bool(after)} if sign == "flag" else {}
        return Answer(json={"data": items, **fields}, headers=headers.get(sign, {}))

    service.on("GET", "/list", answer)


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["from 0", "from 1", "offset", "cursor"]),
    st.sampled_from(["none", "link", "total", "own length", "flag"]),
    st.sampled_from([0, 3, 10, 11, 20, 30, 34]),
    st.integers(1, 3),
    st.sampled_from([{}, {"limit": 7}, {"limit": 100}]),
)
def test_following_next_reads_each_item_once_and_more_is_said_exactly_when_there_is(
    service, read, style, sign, total, max_pages, given
):
    serve_list(service, style, sign, total, cap=10)
    by = "page" if style.startswith("from") else style
    rule = {"by": by, "size_param": "limit", "inferred": True, "max_pages": max_pages}
    seen, more = [], More(next={})

    while more:
        reply = read({by: NUMBER, "limit": NUMBER}, given | more.next, pages=rule)
        seen += [item["id"] for item in reply.value["data"]]
        more = reply.more
        assert seen == list(range(len(seen))) and bool(more) == (len(seen) < total)
        assert not more or (more.next and more.total == (total if sign == "total" else None))
        assert not reply.truncated or (more and not given)


def test_a_service_that_gives_everything_when_no_page_is_named_has_nothing_repeated(service, read):
    everything = [{"id": number} for number in range(25)]

    def answer(request):
        page = int(request.query.get("page", [0])[0])
        return Answer(json=everything[(page - 1) * 10 : page * 10] if page else everything)

    service.on("GET", "/list", answer)

    for rule in (BY_PAGE, BY_PAGE | {"start": 1}):
        reply = read({"page": NUMBER}, pages=rule)
        assert (reply.value, reply.more, reply.truncated) == (everything, None, None)


def test_items_whose_id_is_null_are_not_taken_for_one_another(service, read):
    items = [{"id": None, "n": number} for number in range(20)]
    service.on("GET", "/list", Answer(json=items[:10]), Answer(json=items[10:]), Answer(json=[]))

    assert read({"page": NUMBER}, pages=BY_PAGE | {"start": 1}).value == items


@pytest.mark.parametrize("answer", [Answer(json={"id": 1, "lines": TEN}), Answer(json=TEN), Answer(json=7)])
def test_a_wrong_guess_changes_no_result(service, read, answer):
    service.on("GET", "/list", answer)

    reply = read({"page": NUMBER}, pages=BY_PAGE | {"items": "data"})

    assert (reply.value, reply.more, reply.truncated) == (answer.json, None, None)


@pytest.mark.parametrize(
    ("headers", "second", "more", "cut"),
    [
        (
            {"X-Total-Count": "30"},
            Answer(status=429),
            More(30, {"page": 2}),
            "the next page failed (service_throttled)",
        ),
        ({"X-Total-Count": "30"}, Answer(json=TEN), More(30), "repeated a page"),
        ({}, Answer(status=400), None, "so there may be more"),
        ({}, Answer(json={"ok": False, "error": "busy"}), None, "so there may be more"),
        ({}, Answer(status=404), None, None),
    ],
)
def test_a_later_page_that_fails_leaves_what_was_read_and_says_so(service, read, headers, second, more, cut):
    service.on("GET", "/list", Answer(json=TEN, headers=headers), second)

    reply = read({"page": NUMBER}, pages=BY_PAGE | {"start": 1})

    assert (reply.value, reply.more) == (TEN, more)
    assert cut in reply.truncated if cut else reply.truncated is None


def test_a_page_that_never_comes_leaves_time_to_give_the_rest(service, read):
    service.on("GET", "/list", Answer(json=TEN, headers=link(next="/list?page=2")), HANG)

    reply = read({"page": NUMBER}, seconds=4, pages=BY_PAGE)

    assert (reply.value, reply.more) == (TEN, More(None, {"page": 2})) and "the time ran out" in reply.truncated


def test_a_service_that_links_to_itself_by_its_public_name_is_still_asked_at_its_own(service, read):
    first = Answer(json={"data": [1], "_links": {"next": {"href": "http://127.0.0.1:9/list?cursor=b"}}})
    service.on("GET", "/list", first, Answer(json={"data": [2], "_links": {}}))

    reply = read({"cursor": TEXT}, pages={"by": "link", "inferred": True})

    assert (reply.value["data"], reply.more) == ([1, 2], None) and service.requests[1].query == {"cursor": ["b"]}


@pytest.mark.parametrize("rule", [{"by": "page"}, {"by": "link"}])
def test_a_rule_that_stops_at_its_limit_says_where_to_go_on(service, read, rule):
    serve_list(service, "from 1", "link", total=30, cap=10)
    rule = rule | {"items": "data", "max_pages": 2}

    assert read({"page": NUMBER}, pages=rule).more == More(None, {"page": 3})
    assert read({"page": NUMBER}, {"page": 3}, pages=rule).more is None
