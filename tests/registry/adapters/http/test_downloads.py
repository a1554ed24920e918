"""A read that is redirected to another origin."""

import pytest

from reach_base.addresses import Privacy
from reach_base.http import connection
from reach_base.http.messages import Response
from registry.adapters.base import Login
from registry.adapters.errors import ServiceFault
from registry.adapters.http import downloads
from registry.adapters.http.authentication import NO_CREDENTIAL
from registry.adapters.http.downloads import next_url
from tests.support.http_service import Answer, run_http_service
from tests.support.subjects import SECRET

BEARER = Login("bearer", {}, SECRET)
IN_QUERY = Login("api_key", {"location": "query", "name": "token"}, "k-12345678")
SIGNED = "/b/a%2Fb|c.csv?X-Sig=a%2Bb[1]&&token=theirs"
CSV = Answer(body="a,b", headers={"Content-Type": "text/csv"})


@pytest.fixture
def bucket():
    with run_http_service() as running:
        running.on("*", "/b/*", CSV)
        yield running


def redirect(location, status=302):
    return Answer(status=status, headers={"Location": location})


@pytest.mark.parametrize("login", [BEARER, IN_QUERY, Login("hmac", {}, SECRET)])
@pytest.mark.parametrize(("method", "status"), [("GET", 302), ("GET", 307), ("POST", 303)])
def test_a_signed_url_is_fetched_as_written_and_with_nothing_of_the_services(
    service, bucket, call, login, method, status
):
    echo = "&token=k-12345678" if login is IN_QUERY else ""
    service.on(method, "/x", redirect(bucket.url + SIGNED + echo, status))
    options = {"login": login, "read_only": True, "trace_headers": {"X-Trace-Id": "t"}}

    assert call({"method": method}, {"q": 1}, {"headers": {"X-Tenant": "acme"}}, **options) == "a,b"

    (fetched,) = bucket.requests
    assert (fetched.method, fetched.target, fetched.body) == ("GET", SIGNED, b"")
    assert set(fetched.headers) == {"Host", "User-Agent", "Accept", "Accept-Encoding"}


def test_the_credential_does_not_come_back_with_a_redirect(service, bucket, call):
    service.on("GET", "/x", redirect(f"{bucket.url}/back"))
    bucket.on("GET", "/back", redirect(f"{service.url}/admin"))

    call(login=BEARER)

    assert ["Authorization" in each.headers for each in service.requests] == [True, False]


@pytest.mark.parametrize(
    ("method", "read_only", "status", "location", "said"),
    [
        ("POST", False, 307, "{other}/b/1", "a write follows no redirect"),
        ("GET", False, 302, "{other}/b/1", "a write follows no redirect"),
        ("POST", False, 303, "{other}/b/1", "another origin"),
        ("POST", True, 307, "{other}/b/1", "a POST is not sent on"),
        ("GET", True, 301, "{other}/b/1", "seems to have moved"),
        ("GET", True, 302, "{other}/x", "seems to have moved"),
        ("GET", True, 302, "{other}/b/1?jwt={secret}", "would take the credential"),
        ("GET", True, 302, "http://user@127.0.0.1:{port}/b/1", "no address that may be used"),
        ("GET", True, 302, "http://[broken", "no address that may be used"),
        ("GET", True, 302, "", "no address that may be used"),
    ],
)
def test_any_other_redirect_to_another_origin_reaches_nothing(
    service, bucket, failure, method, read_only, status, location, said
):
    service.on(method, "/x", redirect(location.format(other=bucket.url, port=bucket.port, secret=SECRET), status))

    error = failure(ServiceFault, {"method": method}, login=BEARER, read_only=read_only)

    assert said in error.message and SECRET not in error.message
    assert (len(service.requests), bucket.requests) == (1, [])


@pytest.mark.parametrize(
    "location", ["https://169.254.169.254/latest", "//[fe80::1]/", "file:///etc/passwd", "http://files.example/a"]
)
def test_a_location_must_pass_the_address_rule_and_keep_tls(location):
    with pytest.raises(ServiceFault) as refused:
        next_url("https://depot.example/x", Response(302, {"location": location}, b""), NO_CREDENTIAL)

    assert refused.value.code == "redirect_not_followed"


@pytest.mark.parametrize(
    "answer",
    [
        Answer(status=401),
        Answer(body='<input type="password">', headers={"Content-Type": "text/html"}),
        redirect("/far"),
    ],
)
def test_a_login_or_a_loop_over_there_is_no_result_and_no_refusal_of_the_credential(service, bucket, failure, answer):
    service.on("GET", "/x", redirect(f"{bucket.url}/far"))
    bucket.on("GET", "/far", answer)

    assert failure(ServiceFault, {"reply": "text"}, login=BEARER).code == "redirect_not_followed"
    assert len(bucket.requests) <= 5


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "files.test"])
def test_a_public_service_cannot_lead_to_this_machine(service, bucket, failure, monkeypatch, host):
    judged = []
    monkeypatch.setattr(downloads, "privacy_of", lambda address: judged.append(address) or Privacy.PUBLIC)
    monkeypatch.setattr(connection, "resolve", lambda *_: ["127.0.0.1"])
    service.on("GET", "/x", redirect(f"http://{host}:{bucket.port}/b/1"))

    error = failure(ServiceFault, config={"base_url": f"http://depot.test:{service.port}"})

    assert (error.code, error.transient, "more private" in error.message) == ("redirect_not_followed", False, True)
    assert (judged, bucket.requests) == (["127.0.0.1"], [])


def test_behind_a_proxy_hosts_are_judged_and_not_the_proxy(service, bucket, call, failure):
    """`service` stands for the proxy, and answers in place of every host."""
    service.on("GET", "*", redirect("http://files.test/b/1"), CSV, redirect(f"{bucket.url}/b/1"))
    config = {"base_url": "http://depot.test", "proxy": service.url}

    assert call(config=config) == "a,b"
    assert "more private" in failure(ServiceFault, config=config).message
    assert [each.headers["Host"] for each in service.requests] == ["depot.test", "files.test", "depot.test"]
