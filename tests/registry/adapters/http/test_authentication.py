import base64
import logging
import traceback

import pytest

from registry.adapters.base import Login
from registry.adapters.errors import NoAnswer, NotSent, ServiceFault
from registry.adapters.http import HttpAdapter
from tests.support.http_service import HANG, RESET, Answer

SECRET = "s3cret/+Value"
IN_QUERY = Login("api_key", {"location": "query", "name": "api_key"}, SECRET)
IN_HEADER = Login("api_key", {"location": "header", "name": "X-Key"}, SECRET)
BASIC = Login("basic", {"username": "zoë"}, "pä ss:word")
BASIC_TOKEN = base64.b64encode("zoë:pä ss:word".encode()).decode()


@pytest.mark.parametrize(
    ("login", "name", "value"),
    [
        (IN_HEADER, "X-Key", SECRET),
        (
            Login("api_key", {"name": "Authorization", "prefix": "token "}, "abc"),
            "Authorization",
            "token abc",
        ),
        (Login("bearer", {}, SECRET), "Authorization", f"Bearer {SECRET}"),
        (BASIC, "Authorization", f"Basic {BASIC_TOKEN}"),
    ],
)
def test_a_credential_is_sent_once_in_its_header(service, call, login, name, value):
    assert HttpAdapter.check_login(login) == []
    call(config={"headers": {"x-key": "stale"}}, login=login)
    assert service.requests[0].headers.get_all(name) == [value]


def test_a_key_is_sent_once_in_the_query(service, call):
    call({"query": {"api_key": "stale"}}, {"q": "a"}, login=IN_QUERY)
    assert service.requests[0].query == {"q": ["a"], "api_key": [SECRET]}


def test_the_basic_token_is_among_the_secrets_to_mask():
    assert HttpAdapter.secrets_on_the_wire(BASIC) == [BASIC.secret, BASIC_TOKEN]


@pytest.mark.parametrize(
    ("login", "endpoint", "param"),
    [
        *((IN_QUERY, {}, name) for name in ("api_key", "API_KEY", "api.key", "api_key[]")),
        (IN_QUERY, {"params": {"v": {"in": "query", "name": "api_key"}}}, "v"),
        (IN_QUERY, {"method": "POST", "body_format": "form"}, "api_key"),
        (IN_HEADER, {"params": {"v": {"in": "header", "name": "x_key"}}}, "v"),
    ],
)
def test_a_parameter_cannot_stand_in_for_the_credential(service, failure, login, endpoint, param):
    error = failure(NotSent, endpoint, {param: "mine"}, login=login)
    assert "would replace the credential" in error.message
    assert (error.transient, service.requests) == (False, [])


@pytest.mark.parametrize(
    ("login", "field"),
    [
        *((Login("bearer", {}, text), "secret") for text in ("hunter2\n", "hunter2 ", "hunter2密", "")),
        (Login("api_key", IN_QUERY.config, "hunter2\n"), "secret"),
        (Login("api_key", {"name": "X Key"}, "hunter2"), "config.name"),
        (Login("api_key", {"name": "Host"}, "hunter2"), "config.name"),
        (Login("api_key", {"name": "X-Key", "prefix": "a\r\n"}, "hunter2"), "config.prefix"),
        (Login("basic", {"username": "a:b"}, "hunter2"), "config.username"),
    ],
)
def test_a_credential_that_cannot_be_sent_is_refused_without_being_quoted(service, failure, login, field):
    assert [problem.field for problem in HttpAdapter.check_login(login)] == [field]
    error = failure(NotSent, login=login)
    assert "hunter2" not in error.message
    assert (error.code, error.transient, service.requests) == ("invalid_credential", False, [])


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (RESET, NoAnswer),
        (HANG, NoAnswer),
        (Answer(headers={f"bad header {SECRET}": "x"}), NoAnswer),
        (Answer(status=500, headers={"X-Echo": SECRET}), ServiceFault),
        (Answer(status=302, headers={"Location": f"/x?api_key={SECRET}"}), ServiceFault),
    ],
)
def test_no_message_traceback_or_log_holds_the_key_or_the_query(service, failure, caplog, answer, kind):
    caplog.set_level(logging.DEBUG)
    service.on("*", "*", answer)
    error = failure(kind, {"method": "DELETE"}, {"who": "s3cret-person"}, login=IN_QUERY, seconds=0.5)
    assert "s3cret" not in "".join(traceback.format_exception(type(error), error, None))
    assert caplog.records == []


def test_a_key_echoed_in_binary_data_does_not_get_out_as_base64(service, failure):
    service.on("*", "*", Answer(body=b"\xff" + SECRET.encode(), headers={"Content-Type": "application/pdf"}))
    error = failure(ServiceFault, login=IN_HEADER)
    assert (error.code, error.body) == ("unexpected_reply", f"\\xff{SECRET}")  # Text, which can be masked.
