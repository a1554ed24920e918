from itertools import product

import pytest

from registry.adapters.base import Login
from registry.adapters.errors import ServiceFault
from tests.support.http_service import Answer

KEY = Login("api_key", {"location": "query", "name": "key"}, "k-1")


def redirect(location, status=302):
    return Answer(status=status, headers={"Location": location})


@pytest.mark.parametrize(
    ("location", "target"),
    [
        ("y", "/y?key=k-1"),
        ("/y?page=2&key=k-1#top", "/y?page=2&key=k-1"),
        ("{url}/a%2Fb c", "/a%2Fb%20c?key=k-1"),
        ("/ü".encode().decode("latin-1"), "/%C3%BC?key=k-1"),
    ],
)
def test_a_read_follows_a_redirect_within_the_origin_with_its_key(service, call, location, target):
    service.on("GET", "/x", redirect(location.format(url=service.url)))
    assert call(login=KEY) == {"ok": True}
    assert [request.target for request in service.requests] == ["/x?key=k-1", target]


@pytest.mark.parametrize(
    ("status", "method", "body"), [(301, "POST", b'{"q":1}'), (307, "POST", b'{"q":1}'), (303, "GET", b"")]
)
def test_a_posted_search_keeps_its_body_unless_told_to_see_other(service, call, status, method, body):
    service.on("POST", "/x", redirect("/y", status))
    call({"method": "POST"}, {"q": 1}, read_only=True)
    assert (service.requests[1].method, service.requests[1].body) == (method, body)


@pytest.mark.parametrize(("method", "status"), [*product(["POST", "GET"], [301, 302, 307, 308]), ("GET", 303)])
def test_a_write_follows_no_redirect(service, failure, method, status):
    service.on("*", "/x", redirect("/y", status))
    error = failure(ServiceFault, {"method": method}, read_only=False)
    assert (error.code, error.transient, error.status) == ("redirect_not_followed", False, status)
    assert len(service.requests) == 1


def test_five_redirects_are_followed_and_no_more(service, call, failure):
    service.on("GET", "/x", *[redirect("/x")] * 5, Answer(json="there"), redirect("/x"))
    assert call() == "there"
    assert failure(ServiceFault).code == "redirect_not_followed"
    assert len(service.requests) == 12
