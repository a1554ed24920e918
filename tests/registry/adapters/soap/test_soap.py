"""Against Spyne, in both versions of SOAP."""

from dataclasses import replace
from decimal import Decimal

import pytest
from lxml import etree

from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput
from reach_base.redaction.secrets import MASK
from registry.adapters.errors import BusinessRefusal, NotSent, ServiceFault
from registry.adapters.soap import ADAPTER
from registry.adapters.soap.requests import ENVELOPES
from registry.models import Service
from tests.support import cast
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.http_service import Answer
from tests.support.remote_calls import (
    apply_example,
    import_all,
    register,
    run_behind_http,
    scripted,
    subject_at,
    through_gate,
)
from tests.support.soap_shop import soap_shop
from tests.support.subjects import SECRET, Case

WSSE = {"type": "wsse", "secret": SECRET, "config": {"username": "gateway"}}
IN_HEADER = {
    "type": "soap_header",
    "secret": SECRET,
    "config": {"fields": ["Account.password"], "values": {"Account.user": "gateway"}},
}
FOUND = {"GetOrderResult": {"status": "shipped", "lines": [{"sku": "A1", "number": 1}]}}


def call(operation, params=None, headers=None, **fields):
    return Case({"operation": operation} | ({"headers": headers} if headers else {}), params or {}, **fields)


def act(what, **fields):
    return call("Act", {"what": what}, **fields)


@pytest.fixture(scope="module", params=["1.1", "1.2"])
def service(request):
    with run_behind_http(soap_shop(request.param), open_to_all=True) as running:
        running.version = request.param
        yield running


@pytest.fixture(scope="module")
def subject(service):
    return subject_at(
        service,
        WSSE,
        success=call("GetOrder", {"id": "A1"}, expect=FOUND),
        bad_parameter=call("GetOrder", {"other": "A1"}),
        refusal=act("Client.Closed", expect="period closed"),
        slow=act("slow"),
        dropped=act("dropped"),
        oversized=act("large"),
        text=call("Hex", pick=lambda result: bytes.fromhex(result["HexResult"]).decode()),
        numbers=call("Amount", pick=lambda result: result["AmountResult"]),
        leaks=(act("leak"), act("Client.Leak")),
    )


@pytest.fixture
def driver(subject):
    return Driver(ADAPTER, subject)


class TestContract(Contract):
    adapter = "soap"


def test_the_manuals_example(service, store, monkeypatch):
    apply_example("soap", service.config, monkeypatch)
    assert through_gate("get_order", id="A1")["result"] == FOUND


def test_the_version_is_the_wsdls(service, subject, driver):
    driver.reply(subject.success)
    headers = service.requests[-1].headers
    assert (headers["Content-Type"], headers["SOAPAction"]) == {
        "1.1": ("text/xml; charset=utf-8", '"GetOrder"'),
        "1.2": ('application/soap+xml; charset=utf-8; action="GetOrder"', None),
    }[service.version]
    other = service.config | {"version": "1.2" if service.version == "1.1" else "1.1"}
    assert type(driver.error(replace(subject.success, config=other))) is NotSent


def test_a_password_digest_keeps_the_password_off_the_wire(service, subject, driver):
    digest = WSSE | {"config": {"username": "gateway", "password_type": "digest", "timestamp": True}}
    assert driver.outcome(subject.success, digest).value == FOUND
    sent = service.requests[-1].body
    assert SECRET.encode() not in sent and etree.fromstring(sent).findtext(".//{*}Timestamp/{*}Expires")


@pytest.mark.parametrize("status", [200, 500, 502])
def test_an_echoed_password_digest_is_masked(service, driver, status):
    def echo(request):
        sent.append(etree.fromstring(request.body).findtext(".//{*}Password"))
        part = "Fault><faultstring>{}</faultstring></s:Fault" if status == 500 else "Echo><said>{}</said></s:Echo"
        body = f'<s:Envelope xmlns:s="{ENVELOPES["1.1"]}"><s:Body><s:{part.format(sent[0])}></s:Body></s:Envelope>'
        return Answer(status=status, body=body)

    sent, described = [], driver.adapter(service.config).discover(None, Deadline.after(20))
    digest = WSSE | {"config": {"username": "gateway", "password_type": "digest"}}
    shown = str(vars(driver.outcome(act("pay", config=scripted(service, echo) | described), digest)))
    assert sent[0] not in shown and MASK in shown


def test_headers_carry_fixed_values_parameters_and_a_credential(service, driver):
    headers = {"Tenant": {"name": "{tenant}"}, "Account": "{account}", "{urn:trace}Origin": {"app": "reach"}}
    case = call("Whose", {"tenant": "a<b", "account": {"user": "mallory"}}, headers)
    assert driver.outcome(case, IN_HEADER).value == {"WhoseResult": "gateway", "@headers": {"Tenant": {"name": "a<b"}}}
    assert etree.fromstring(service.requests[-1].body).findtext(".//{urn:trace}Origin/{urn:trace}app") == "reach"


def test_records_lists_attributes_and_derived_types_come_back_as_they_went(driver):
    lines = [{"sku": "A", "number": 1, "amount": Decimal("0.10")}, {"@type": "Gift", "sku": "B", "greeting": "Hi"}]
    order = {"lines": lines, "scan": {"encoding": "base64", "data": "AP8="}, "due": "2026-01-31", "paid": False}
    assert driver.reply(call("EchoOrder", {"order": order})).value == {"EchoOrderResult": order}
    assert driver.reply(call("EchoOrder", {"order": {"paid": True}})).value["EchoOrderResult"]["lines"] == []


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ({"lines": [{"amount": 1}]}, "order.lines[0].sku: is required"),
        ({"lines": [{"sku": "A", "number": Decimal("1.5")}]}, "whole number"),
        ({"lines": [{"sku": "A", "@type": "Order"}]}, "not a type that may stand here"),
        ({"payd": True}, "did you mean 'paid'"),
        ({"paid": "no"}, "true or false"),
        ({"status": {"a": 1}}, "must be text"),
        ({"status": "bell\x07"}, "control character"),
        ("text", "must be an object"),
    ],
)
def test_what_does_not_fit_the_wsdl_is_refused_unsent(driver, order, cause):
    before = driver.received()
    error = driver.error(call("EchoOrder", {"order": order}))
    assert (error.code, driver.received()) == ("invalid_params", before) and cause in error.message


@pytest.mark.parametrize(
    ("fault", "action", "codes", "kind"),
    [
        ("Server PeriodClosed", "read", [], BusinessRefusal),
        ("Server PeriodClosed", "write", [], ServiceFault),
        ("Server PeriodClosed", "write", ["PeriodClosed"], BusinessRefusal),
        ("Server", "read", [], ServiceFault),
        ("Server stackTrace", "read", [], ServiceFault),
        ("Server.Locked", "write", ["Locked"], BusinessRefusal),
    ],
)
def test_a_servers_fault_is_a_refusal_if_listed_or_declared_for_a_read(service, driver, fault, action, codes, kind):
    error = driver.error(act(fault, action=action, config=service.config | {"refusal_codes": codes}))
    assert (type(error), error.status, error.body["message"]) == (kind, 500, "period closed")


@pytest.mark.parametrize(
    ("status", "code", "acted"),
    [
        (500, "NoFunds", True),
        (400, "NoFunds", True),
        (400, "Client", False),
        (500, "MustUnderstand", False),
        (500, "UNKNOWN_EXCEPTION", True),
        (500, "SERVER", True),
        (504, "Client", True),
    ],
)
def test_a_fault_of_the_services_own_or_a_proxys_may_be_a_crash(service, driver, status, code, acted):
    fault = f"<s:Fault><faultcode>s:{code}</faultcode></s:Fault>"
    body = f'<s:Envelope xmlns:s="{ENVELOPES["1.1"]}"><s:Body>{fault}</s:Body></s:Envelope>'
    described = driver.adapter(service.config).discover(None, Deadline.after(20))
    config = scripted(service, Answer(status=status, body=body)) | described
    assert driver.error(act("pay", config=config)).may_have_acted is acted


def test_a_field_that_cannot_name_an_element_is_refused_unsent(driver):
    before = driver.received()
    error = driver.error(call("Whose", {"origin": {"m²": 1}}, {"{urn:trace}Origin": "{origin}"}))
    assert (error.code, driver.received()) == ("invalid_params", before)


def test_asking_the_service_gives_capabilities_that_work(service, store):
    register("soap", service.config, IN_HEADER)
    found = import_all()
    drafts = {one.name: one for one in found.candidates}
    assert drafts["GetOrder"].entry["description"] == "Status of one order."
    assert list(drafts["Whose"].entry["input_schema"]["properties"]) == ["Tenant"]
    assert found.credential == {"type": "soap_header", "config": {"fields": ["Account.password"]}}
    assert Service.objects.get().config == service.config
    assert through_gate("Whose", Tenant={"name": "north"})["result"]["WhoseResult"] == "gateway"


def test_a_wsdls_url_makes_the_service_and_is_not_read_again(service, store):
    import_all(f"{service.config['base_url']}?wsdl")
    cast.configure(credentials=[{"name": "erp-key", "service": "erp", **WSSE}])
    before, order = len(service.requests), {"lines": [{"@type": "Gift", "sku": "B", "greeting": "Hi"}]}
    assert through_gate("EchoOrder", order=order)["result"] == {"EchoOrderResult": order}
    assert [request.method for request in service.requests[before:]] == ["POST"]
    file = through_gate("EchoOrder", order={"scan": "AP8Q" * 1000})["result"]["EchoOrderResult"]["scan"]
    again = through_gate("EchoOrder", order={"scan": file["file"]})["result"]["EchoOrderResult"]["scan"]
    assert file["size"] == 3000 and again == file


def test_a_secret_is_refused_outside_a_credential(service, store):
    register("soap", service.config, WSSE)
    route = {"service": "erp", "operation": "Whose", "headers": {"Account": {"password": "hunter2"}}}
    with pytest.raises(InvalidInput, match="looks like a secret"):
        cast.configure(capabilities=[{"name": "whose", "endpoint_config": route}])
