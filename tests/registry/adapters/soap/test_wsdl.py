"""Published WSDLs, WSDLs in several files, and replies as other toolkits write them."""

import codecs
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings
from lxml import etree

from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput
from registry.adapters.base import Attempt
from registry.adapters.errors import NoAnswer, ServiceFault
from registry.adapters.soap import ADAPTER
from registry.adapters.soap.replies import Reader
from registry.adapters.soap.requests import request_of
from registry.adapters.soap.wsdl import wsdl_of
from registry.importers import Source, preview, read_file
from registry.models import Capability, Service
from tests.support import cast
from tests.support.contract_calls import Driver
from tests.support.descriptions import NOWHERE, previewed, published_description
from tests.support.http_service import Answer, run_http_service
from tests.support.remote_calls import import_all, register, through_gate, values_named
from tests.support.subjects import Case, Subject

XSD = "http://www.w3.org/2001/XMLSchema"
ENCODING = "http://schemas.xmlsoap.org/soap/encoding/"
TYPES = """
<element name="Pay"><complexType><sequence>
  <choice><element name="card" type="string"/>
    <sequence><element name="iban" type="string"/><element name="bic" type="string" minOccurs="0"/></sequence></choice>
  <element name="amount"><complexType><simpleContent><extension base="decimal">
    <attribute name="currency" type="string" use="required"/></extension></simpleContent></complexType></element>
</sequence></complexType></element>
<element name="Paid"><complexType><sequence>
  <element name="rate" type="double"/><element name="at" type="dateTime"/><element name="note" type="string"/>
  <element name="count" type="int" nillable="true"/><element name="scan" type="base64Binary" minOccurs="0"/>
</sequence></complexType></element>
"""
PAYMENT = {"card": "4111", "amount": {"value": 5, "currency": "EUR"}}


def schema(content):
    return f'<schema xmlns="{XSD}" targetNamespace="urn:bank">{content}</schema>'


def wsdl(types=TYPES, interface="Bank"):
    return f"""<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:b="urn:bank" targetNamespace="urn:bank"
      xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/"><types>{schema(types)}</types>
    <message name="In"><part name="p" element="b:Pay"/></message>
    <message name="Out"><part name="p" element="b:Paid"/></message>
    <portType name="{interface}"><operation name="Pay"><documentation>付款。</documentation>
      <input message="b:In"/><output message="b:Out"/></operation></portType>
    <binding name="B" type="b:{interface}"><soap:binding transport="http://schemas.xmlsoap.org/soap/http"/>
      <operation name="Pay"><input><soap:body use="literal"/></input><output><soap:body use="literal"/></output>
    </operation></binding>
    <service name="S"><port name="P" binding="b:B"><soap:address location="{NOWHERE}/pay/"/></port></service>
    </definitions>"""


def include(location):
    return f'<include schemaLocation="{location}"/>'


def envelope(body):
    names = f'xmlns:xsd="{XSD}" xmlns:xsi="{XSD}-instance" xmlns:enc="{ENCODING}"'
    return (
        f'<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" {names}><s:Body>{body}</s:Body></s:Envelope>'
    )


@pytest.fixture(scope="module")
def service():
    with run_http_service() as running:
        yield running


def outcome(service, answer, params=PAYMENT, operation="Pay", text=None):
    service.on("POST", "/", answer if callable(answer) or isinstance(answer, Answer) else Answer(body=answer))
    config = {"base_url": service.url, "wsdl": text or wsdl()}
    return Driver(ADAPTER, Subject(config, None)).outcome(Case({"operation": operation}, params))


@pytest.mark.parametrize(("name", "count"), [("axis-interop-rpc.wsdl", 31), ("bingads-customerbilling.wsdl", 11)])
def test_every_operation_of_a_published_wsdl_is_imported_with_no_connection(store, monkeypatch, name, count):
    path = published_description(name)
    monkeypatch.setattr("socket.getaddrinfo", lambda host, *_, **__: pytest.fail(f"looked up {host}"))
    import_all(read_file(path), base_url=NOWHERE)
    assert Capability.objects.filter(action="write").count() == count
    assert {one.standing for one in import_all(read_file(path)).candidates} == {"unchanged"}


def test_a_published_service_gets_its_two_secrets_in_their_headers(service, store):
    fields = {"fields": ["AuthenticationToken", "DeveloperToken"]}
    register(
        "soap", {"base_url": service.url}, {"type": "soap_header", "secret": "first-key other-key", "config": fields}
    )
    import_all(read_file(published_description("bingads-customerbilling.wsdl")))
    service.on("POST", "/", Answer(body=envelope("<Response><Echo>other-key</Echo></Response>")))
    result = through_gate("GetAccountMonthlySpend", AccountId=9007199254740995, MonthYear="2026-01-01T00:00:00Z")
    sent = etree.fromstring(service.requests[-1].body)
    assert [node.text for node in sent.iterfind("*//*") if node.text] == [
        *("first-key", "other-key", "9007199254740995", "2026-01-01T00:00:00Z")
    ]
    assert result["result"]["Echo"] == "[redacted]"


@pytest.mark.parametrize(
    ("operation", "part", "value", "written"),
    [
        ("echoInteger", "inputInteger", 7, 'xsi:type="xsd:int">7<'),
        ("echoStringArray", "inputStringArray", ["a", ""], 'arrayType="xsd:string[2]"'),
        ("echo2DStringArray", "input2DStringArray", [["a", "b", "c"], ["d", "e", "f"]], 'arrayType="xsd:string[2,3]"'),
        ("echoStructArray", "inputStructArray", [{"varString": "a", "varInt": 1, "varFloat": Decimal("0.1")}], "[1]"),
        ("echoMap", "input", {"item": [{"key": "a", "value": 2}]}, '<value xsi:type="xsd:integer">'),
    ],
)
def test_soap_encoding_names_each_type(service, operation, part, value, written):
    def mirror(request):
        return Answer(
            body=request.body.replace(f"<{part} ".encode(), b"<return ").replace(f"</{part}>".encode(), b"</return>")
        )

    text = published_description("axis-interop-rpc.wsdl").read_text()
    assert outcome(service, mirror, {part: value}, operation, text).value == {"return": value}
    assert written in service.requests[-1].body.decode()


def test_references_are_followed_but_not_without_end(service):
    def read(definitions):
        body = envelope(f'<r><return href="#0"/></r>{definitions}')
        text = published_description("axis-interop-rpc.wsdl").read_text()
        return outcome(service, body, {"inputIntegerArray": []}, "echoIntegerArray", text)

    twice = '<m id="{0}" xsi:type="enc:Array"><i href="#{1}"/><i href="#{1}"/></m>'.format
    assert read(twice(0, 1) + '<m id="1">5</m>').value == {"return": [5, 5]}
    assert "refers to itself" in read(twice(0, 0)).message
    assert "expand beyond" in read("".join(twice(level, level + 1) for level in range(40))).message
    mixed = f'<m id="8"><b/>{"x" * 10_000}</m>'
    assert "expand beyond" in read("".join(twice(level, level + 1) for level in range(8)) + mixed).message


def test_references_are_not_followed_past_the_deadline():
    root = etree.fromstring('<r><a href="#0"/><m id="0"/></r>')
    with pytest.raises(NoAnswer, match="in time"):
        Reader(wsdl_of({"wsdl": wsdl()}).types, root, True, 10**9, Deadline.after(0)).value(root)


def test_a_reply_keeps_every_digit_and_whatever_the_wsdl_lacks(service):
    fields = '<rate>0.12345678901234567890</rate><at>2026-01-31T09:30:00.1234567+08:00</at><note/><count xsi:nil="1"/>'
    reply = outcome(service, envelope(f'<Paid>{fields}<added by="v2"><x>007</x><x>8</x></added></Paid>'))
    assert reply.value == {
        "rate": Decimal("0.12345678901234567890"),
        "at": "2026-01-31T09:30:00.1234567+08:00",
        "note": "",
        "count": None,
        "added": {"x": ["007", "8"], "@by": "v2"},
    }
    assert outcome(service, envelope("<Paid><count>n/a</count></Paid>")).value == {"count": "n/a"}


def test_a_choice_takes_one_branch_in_the_schemas_order(service):
    outcome(service, envelope("<Paid/>"), {"amount": PAYMENT["amount"], "bic": "B", "iban": "I"})
    assert b'<iban>I</iban><bic>B</bic><amount currency="EUR">5</amount>' in service.requests[-1].body
    assert "takes only one of card, iban" in outcome(service, "", PAYMENT | {"iban": "I"}).message


@settings(max_examples=100)
@given(values_named("card", "iban", "amount", "value", "currency", "@type", "free"))
def test_any_parameters_make_an_envelope_or_are_refused(params):
    endpoint = {"operation": "Pay", "headers": {"{urn:x}Free": "{free}"}}
    call = wsdl_of({"wsdl": wsdl()}).find({}, endpoint)
    with suppress(InvalidInput):
        body, _ = request_of(call, Attempt(endpoint, PAYMENT | params, None, False), NOWHERE)
        assert etree.fromstring(body).find("{*}Body/{urn:bank}Pay/amount").get("currency") is not None


def test_addressing_headers_are_sent_if_the_wsdl_asks_for_them(service):
    asks = '<UsingAddressing xmlns="http://www.w3.org/2006/05/addressing/wsdl"/><operation name="Pay">'
    text = wsdl().replace('<operation name="Pay"><input>', f'{asks}<soap:operation soapAction="urn:pay"/><input>')
    outcome(service, envelope("<Paid/>"), text=text)
    header = etree.fromstring(service.requests[-1].body).find("{*}Header")
    assert (header.findtext("{*}Action"), header.findtext("{*}To")) == ("urn:pay", service.url)


def test_an_mtom_attachment_is_read_into_its_place(service):
    scan = '<scan><x:Include xmlns:x="http://www.w3.org/2004/08/xop/include" href="cid:a%40b"/></scan>'
    root = f"--b\r\nContent-Type: application/xop+xml\r\n\r\n{envelope(f'<Paid>{scan}</Paid>')}\r\n"
    body = root.encode() + b"--b\r\nContent-ID: <a@b>\r\n\r\n\x00\r\n\xff\r\r\n--b--"
    reply = outcome(service, Answer(body=body, headers={"Content-Type": 'multipart/related; boundary="b"'}))
    assert reply.value == {"scan": {"encoding": "base64", "data": "AA0K/w0="}}


def test_a_fault_inside_a_200_is_still_one(service):
    fault = (
        "<s:Fault><faultcode>Limit</faultcode><faultstring>超额</faultstring><detail><max>5</max></detail></s:Fault>"
    )
    error = outcome(
        service, Answer(body=envelope(fault).encode("gbk"), headers={"Content-Type": "text/xml; charset=gbk"})
    )
    assert (type(error), error.body) == (ServiceFault, {"code": "Limit", "message": "超额", "detail": {"max": "5"}})


def test_no_entity_is_read_in_a_reply_or_a_wsdl(service, store, tmp_path):
    (private := tmp_path / "private").write_text("hidden words")
    entities = f'<!DOCTYPE r SYSTEM "{service.url}/dtd" [<!ENTITY e SYSTEM "{private.as_uri()}">]>'
    for body in (entities + envelope("<Paid><note>&e;</note></Paid>"), "<html>Log in</html>", "", envelope("")):
        error = outcome(service, body)
        assert error.code == "unexpected_reply" and "hidden words" not in str(error.body)
    with pytest.raises(InvalidInput, match="DOCTYPE"):
        previewed((entities + wsdl().replace("付款", "&e;")).encode())
    assert "/dtd" not in [request.path for request in service.requests]


def test_a_wsdl_reads_the_same_however_it_was_saved(store):
    clean = preview(cast.HOST, Source(wsdl().encode(), "bank.wsdl"), "erp")
    assert (clean.base_url, clean.candidates[0].entry["description"]) == (f"{NOWHERE}/pay/", "付款。")
    declared = f'<?xml version="1.0" encoding="GBK"?>{wsdl()}'.encode("gbk")
    for data in (codecs.BOM_UTF8 + wsdl().replace("\n", "\r\n").encode(), wsdl().encode("utf-16"), declared):
        assert preview(cast.HOST, Source(data, "BANK.XML"), "erp") == clean


def test_imported_documents_come_from_the_files_folder_only(store, tmp_path):
    (folder := tmp_path / "api" / "types").mkdir(parents=True)
    (folder / "all.xsd").write_text(schema(include("../pay.xsd")))
    for path in (folder.parent / "pay.xsd", tmp_path / "outside.xsd"):
        path.write_text(schema(TYPES))
    (main := folder.parent / "bank.wsdl").write_text(wsdl(include("types/all.xsd")))
    assert "card" in import_all(read_file(main)).candidates[0].entry["input_schema"]["properties"]
    assert len(Service.objects.get().config["wsdl_parts"]) == 2
    with pytest.raises(InvalidInput, match="was not uploaded"):
        previewed(main.read_bytes())
    for location in ("../outside.xsd", (tmp_path / "outside.xsd").as_uri(), f"{NOWHERE}/pay.xsd"):
        main.write_text(wsdl(include(location)))
        with pytest.raises(InvalidInput, match="outside the folder"):
            import_all(read_file(main))


def test_imported_documents_come_from_the_urls_origin_only(service, store):
    service.on("GET", "/bank", lambda it: Answer(body=schema(TYPES) if "xsd" in it.query else wsdl(include("?xsd=1"))))
    register("soap", {"base_url": f"{service.url}/bank"})
    for source in (None, f"{service.url}/bank?wsdl"):
        assert preview(cast.HOST, source, "erp").importable
    with run_http_service() as other:
        service.on("GET", "/bank", Answer(body=wsdl(include(f"{other.url}/pay.xsd"))))
        for source in (None, f"{service.url}/bank?wsdl"):
            with pytest.raises(InvalidInput, match="another origin"):
                preview(cast.HOST, source, "erp")
        assert other.requests == []


def test_a_stored_wsdl_reads_nothing_else(service, tmp_path):
    (path := tmp_path / "pay.xsd").write_text(schema(TYPES))
    before = len(service.requests)
    for location in (path, path.as_uri(), f"{service.url}/pay.xsd"):
        (problem,) = ADAPTER.check_service({"base_url": NOWHERE, "wsdl": wsdl(include(location))})
        assert "not in wsdl_parts" in problem.message
    assert len(service.requests) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (wsdl()[:-20], "not well-formed"),
        (wsdl(TYPES.replace('"double"', '"unheard"')), "cannot be read as a WSDL"),
        (wsdl().replace("soap/http", "soap/jms"), "no binding for SOAP"),
        (wsdl(interface="Other"), "an unrelated one"),
        ('<description xmlns="http://www.w3.org/ns/wsdl"/>', "not a WSDL 1.1"),
    ],
    ids=["cut", "type", "transport", "other", "version"],
)
def test_an_unusable_wsdl_is_refused_with_the_cause(store, text, cause):
    import_all(Source(wsdl().encode(), "bank.wsdl"))
    with pytest.raises(InvalidInput, match=cause):
        import_all(Source(text.encode(), "bank.wsdl"))
