import base64
from contextlib import closing, suppress
from dataclasses import replace
from decimal import Decimal

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from hypothesis import given, settings

from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput
from registry.adapters.base import Attempt, Login
from registry.adapters.errors import BusinessRefusal, NoAnswer, NotSent, ServiceFault, Throttled
from registry.adapters.grpc import ADAPTER
from registry.adapters.grpc.messages import files_in, message_of, pool_of, value_of
from registry.importers import Source
from registry.models import Service
from routing.calls.errors import Refusal
from tests.support.certificates import Authority
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.descriptions import previewed
from tests.support.grpc_shop import SHOP, compile_protos, run_grpc_shop
from tests.support.programs import free_port
from tests.support.remote_calls import BEARER, apply_example, import_all, register, through_gate, values_named
from tests.support.subjects import Case, Subject

ORDER = {"id": "A1", "status": "SHIPPED", "lines": 0}


def call(method, params=None, **fields):
    return Case({"method": f"shop.v1.Orders/{method}"}, params or {}, **fields)


def act(what, **fields):
    return call("Act", {"order_id": what}, **fields)


def stored(descriptor_set):
    return {"descriptor_set": base64.b64encode(descriptor_set).decode()}


@pytest.fixture(scope="module")
def descriptor_set(tmp_path_factory):
    return compile_protos(tmp_path_factory.mktemp("protos"))


@pytest.fixture(scope="module")
def server(descriptor_set):
    with run_grpc_shop(descriptor_set) as running:
        yield running


@pytest.fixture(scope="module")
def subject(server):
    return Subject(
        config=server.config,
        credential=BEARER,
        received=lambda: len(server.calls),
        down={"base_url": f"http://127.0.0.1:{free_port()}"},
        success=call("GetOrder", {"order_id": "A1"}, expect=ORDER),
        bad_parameter=call("GetOrder", {"order": "A1"}),
        refusal=act("FAILED_PRECONDITION:period closed", expect="period closed"),
        slow=act("slow"),
        dropped=act("dropped"),
        oversized=act("large"),
        text=call("Echo", pick=lambda values: values["value"]),
        numbers=call("Wrapped", refuses=(Decimal("12345678901234567.10"),)),
        leaks=(act("leak"), act("INTERNAL:")),
    )


@pytest.fixture
def driver(subject):
    with closing(Driver(ADAPTER, subject)) as opened:
        yield opened


class TestContract(Contract):
    adapter = "grpc"


def test_the_manuals_example(server, store, monkeypatch):
    apply_example("grpc", server.config, monkeypatch)
    assert through_gate("get_order", order_id="A1")["result"] == ORDER
    assert server.metadata["traceparent"]


def test_every_kind_of_value_comes_back_as_it_went(driver):
    values = {
        "whole": -(2**63),
        "wide": Decimal("0.1"),
        "narrow": Decimal("19.99"),
        "scan": "AP8=",
        "prices": {"list": {"units": 9007199254740995, "currency": "EUR"}},
        "status": "SHIPPED",
        "at": "2026-01-31T09:30:00.000000001Z",
        "count": 2**64 - 1,
        "extra": {"rate": [Decimal("2.5"), None, True]},
        "card": "",
    }
    (returned,) = driver.reply(call("Echo", {"parts": [values]})).value["parts"]
    assert returned == values | {"value": "", "parts": []}


@pytest.mark.parametrize(
    "params",
    [
        {"wide": Decimal("12345678901234567.10")},
        {"wide": "12345678901234567.10"},
        {"narrow": 16777217},
        {"narrow": Decimal("1e50")},
        {"whole": 2**63},
        {"whole": "9007199254740995.0"},
        {"extra": {"id": 9007199254740995}},
        {"scan": "not base64!"},
        {"status": "LOST"},
        {"card": "a", "account": "b"},
        {"parts": [{"nothing": 1}]},
        {"parts": ["text"]},
        {"at": 5},
        {"extra": "text"},
    ],
)
def test_a_value_that_would_change_on_the_way_is_refused_unsent(driver, params):
    before = driver.received()
    assert (driver.error(call("Echo", params)).code, driver.received()) == ("invalid_params", before)


@settings(max_examples=100)
@given(values_named("value", "whole", "wide", "scan", "parts", "prices", "status", "at", "count", "extra", "units"))
def test_any_parameters_make_a_message_or_are_refused(descriptor_set, params):
    request = pool_of(files_in(descriptor_set)).FindMessageTypeByName("shop.v1.Values")
    with suppress(InvalidInput):
        message = message_of(params, request)
        assert message_of(value_of(message), request) == message


@pytest.mark.parametrize(
    ("what", "kind"),
    [
        ("NOT_FOUND:no", BusinessRefusal),
        ("UNAVAILABLE:failed to connect to all addresses", NoAnswer),
        ("RESOURCE_EXHAUSTED:full", ServiceFault),
        ("later", Throttled),
        ("garbled", ServiceFault),
    ],
)
def test_a_status_says_whether_the_service_may_have_acted(driver, what, kind):
    before = driver.received()
    error = driver.error(act(what))
    assert (type(error), driver.received() - before) == (kind, 1)
    assert error.retry_after == (3 if kind is Throttled else None)


@pytest.mark.parametrize(
    ("method", "cause"), [("Orders/Watch", "streams"), ("Orders/Ecoh", "no method"), ("Other/Get", "does not know")]
)
def test_a_method_that_cannot_be_called_is_not_sent(driver, method, cause):
    error = driver.error(Case({"method": f"shop.v1.{method}"}))
    assert type(error) is NotSent and not error.transient and cause in error.message


def test_a_descriptor_set_stands_in_for_reflection_and_a_stopped_server_gets_no_write(descriptor_set, subject, driver):
    with run_grpc_shop(descriptor_set, reflects=False) as plain:
        assert "needs a descriptor set" in driver.error(replace(subject.success, config=plain.config)).message
        case = replace(subject.success, config=plain.config | stored(descriptor_set))
        assert driver.reply(case).value == ORDER
    assert type(driver.error(case)) is NotSent


def test_fields_that_older_descriptors_lack_are_reported(server, subject, driver, tmp_path):
    older = stored(compile_protos(tmp_path, SHOP.replace("Status status = 2;", "")))
    reply = driver.reply(replace(subject.success, config=server.config | older))
    assert reply.value == {"id": "A1", "lines": 0} and "descriptors lack" in reply.truncated


def test_the_probe_believes_the_health_service(server, driver, monkeypatch):
    adapter, login = driver.adapter(server.config), Login(config={}, **BEARER)
    monkeypatch.setattr(server, "health", b"\x08\x01")
    adapter.probe(login, Deadline.after(20))
    monkeypatch.setattr(server, "health", b"\x08\x02")
    with pytest.raises(ServiceFault, match="not serving"):
        adapter.probe(login, Deadline.after(20))


def test_calls_go_on_while_channels_are_replaced_and_use_no_proxy(server, subject, driver, monkeypatch):
    monkeypatch.setattr("registry.adapters.grpc.calls.LIFE_SECONDS", 0)
    monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_grpc_proxy", "")
    adapter, login = driver.adapter(server.config | {"headers": {"X-Tenant": 7}}), Login(config={}, **BEARER)
    for _ in range(2):
        attempt = Attempt(subject.success.endpoint, {"order_id": "A1"}, Deadline.after(20), False, login, "key-1")
        assert adapter.execute(attempt).value == ORDER
        adapter.close()
    assert (server.metadata["x-tenant"], server.metadata["idempotency-key"]) == ("7", "key-1")


def test_tls_checks_the_name_and_presents_the_certificate(descriptor_set, subject, driver):
    authority, key = Authority(), ec.generate_private_key(ec.SECP256R1())
    chain = authority._issue("server", key, x509.SubjectAlternativeName([x509.DNSName("localhost")]))
    pair = (key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), chain.encode())
    certificate, private_key = authority.client("gateway")
    mutual = BEARER | {"config": {"certificate": certificate}, "private_key": private_key}
    with run_grpc_shop(
        descriptor_set, credentials=grpc.ssl_server_credentials([pair], authority.pem.encode(), True)
    ) as tls:
        named = {"base_url": tls.config["base_url"].replace("127.0.0.1", "localhost"), "ca_cert": authority.pem}
        for config, credential in (
            (named | tls.config, mutual),
            ({"base_url": named["base_url"]}, mutual),
            (named, BEARER),
        ):
            assert type(driver.error(replace(subject.success, config=config), credential=credential)) is NotSent
        assert tls.calls == []
        assert driver.outcome(replace(subject.success, config=named), mutual).value == ORDER


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"base_url": "http://127.0.0.1:9/api"}, "no path"),
        ({"base_url": "unix:/run/app.sock"}, "must start with http"),
        ({"headers": {"grpc-timeout": "1S"}}, "grpc-"),
        ({"descriptor_set": "AAAA"}, "is not a descriptor set"),
    ],
)
def test_an_unusable_service_is_refused(config, cause):
    assert cause in str(ADAPTER.check_service({"base_url": "http://127.0.0.1:9"} | config)[0])


def test_reflection_gives_capabilities_that_work(server, store):
    register("grpc", server.config)
    found = {one.key.rpartition("/")[2]: one for one in import_all().candidates}
    assert "streams" in found["Watch"].reason and found["Echo"].entry["action"] == "write"
    assert Service.objects.get().config == server.config
    deep = {"parts": [{"parts": [{"prices": {"a": {"units": 9007199254740995}}}]}]}
    assert through_gate("Echo", **deep)["result"]["parts"][0]["parts"][0]["prices"]["a"]["units"] == 9007199254740995
    with pytest.raises(Refusal, match="must be one of"):
        through_gate("Echo", parts=[{"status": "LOST"}])
    assert through_gate("Wrapped", value=5)["result"] == 5
    file = through_gate("Echo", scan="AP8Q" * 1000)["result"]["scan"]
    assert file["size"] == 3000 and through_gate("Echo", scan=file["file"])["result"]["scan"] == file


def test_a_descriptor_set_is_imported_with_its_comments_and_kept(server, descriptor_set, store, tmp_path):
    register("grpc", server.config)
    order = import_all(Source(descriptor_set, "shop.pb")).candidates[0].entry
    assert order["description"] == "Status of one order."
    assert order["input_schema"]["properties"] == {"order_id": {"type": "string", "description": "The order's number."}}
    assert "descriptor_set" in Service.objects.get().config
    assert through_gate("GetOrder", order_id="A1")["result"] == ORDER

    newer = SHOP.replace("order_id = 1;", "order_id = 1; bool full = 2;").replace("rpc Act", "// rpc Act")
    again = import_all(Source(compile_protos(tmp_path, newer), "shop.pb"))
    assert [(one.name, one.standing) for one in again.candidates if one.standing in ("changed", "gone")] == [
        ("GetOrder", "changed"),
        ("Act", "gone"),
    ]
    assert list(again.config) == ["descriptor_set"]


def test_a_file_that_is_not_a_whole_descriptor_set_says_what_to_do(descriptor_set, store, tmp_path):
    alone = compile_protos(tmp_path, SHOP, "--include_source_info")
    for data, cause in (
        (alone, "lacks common.proto"),
        (SHOP.encode(), "protoc"),
        (descriptor_set[:99], "is not a desc"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            previewed(data)


def test_a_small_reply_cannot_grow_past_the_limit_by_its_defaults(driver):
    assert driver.error(call("Echo", {"parts": [{}] * 1000})).code == "reply_too_large"
