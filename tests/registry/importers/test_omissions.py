"""A limit that a draft cannot keep is named in a note, and a character that nobody can see in a message."""

import pytest

from reach_base.problems import InvalidInput
from registry.importers.readers.mcp import read_tool as mcp_operation
from registry.manifests.files import read_manifests
from tests.support.descriptions import INTEGER, only, openapi, operation, parameter, previewed, record, ref, swagger

pytestmark = pytest.mark.usefixtures("store")

REFUNDS = """\
openapi: 3.0.3
info: {title: Depot}
paths:
  /refunds:
    post:
      operationId: refund
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                amount:
                  type: integer
                  maximum: 5000
"""
LIMIT = "                  type: integer\n                  maximum: 5000"

MANIFEST = """\
rules:
  - name: no-refunds
    capability: refund_*
    effect: deny
"""


def refunds(old, new):
    assert old in REFUNDS
    return only(REFUNDS.replace(old, new).encode(), name="api.yaml")


def amount_of(candidate):
    return candidate.draft["input_schema"]["properties"]["amount"]


@pytest.mark.parametrize("written", ["5,000", "5 000", "5_000", "5.000,00", "$5000", "５０００"])
@pytest.mark.parametrize("flow", [False, True])
def test_a_limit_that_is_not_a_plain_number_is_noted(written, flow):
    new = f"                  {{type: integer, maximum: {written}}}" if flow else LIMIT.replace("5000", written)

    candidate = refunds(LIMIT, new)

    assert amount_of(candidate) == INTEGER
    assert candidate.notes == [f"'maximum' of 'amount' is not checked, as '{written}' is not a plain number like 5000"]


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        ({"maxLength": -1}, "'maxLength' of 'v' is not checked, as '-1' is not a whole number of 0 or more"),
        ({"minItems": "1.5"}, "'1.5' is not a whole number"),
        ({"multipleOf": 0}, "'0' is not a number above 0"),
        ({"exclusiveMinimum": "zero"}, "'zero' is not a plain number"),
        ({"pattern": "(["}, "'([' is not a valid regular expression"),
        ({"enum": "a, b"}, "'a, b' is not a list"),
        ({"required": "name"}, "'name' is not a list"),
        ({"uniqueItems": "always"}, "'always' is not true or false"),
        ({"type": "decimal"}, "'decimal' is not a known type"),
        ({"items": [INTEGER]}, "is not one schema"),
        ({"unevaluatedProperties": False}, "it is not imported"),
        ({"maxlength": 5}, "did you mean 'maxLength'?"),
        ({"maximun": 5}, "did you mean 'maximum'?"),
        ({"maximum\xa0": 5}, r"'maximum\xa0' of 'v'"),
    ],
)
def test_every_limit_that_is_dropped_is_noted_once_wherever_it_stands(limit, said):
    nested = {"Line": {"allOf": [record(v=limit, again=ref("Line"))]}}
    descriptions = [
        openapi({"/x": {"post": operation("act", body=record(lines={"items": ref("Line")}, one=ref("Line")))}}, nested),
        openapi({"/x": {"get": operation("act", parameter("v", schema=limit))}}),
    ]
    tool = mcp_operation("act", {"inputSchema": record(v=limit)})

    for notes in (tool.notes, *(only(description).notes for description in descriptions)):
        assert len(notes) == 1 and said in notes[0]


def test_a_limit_beside_a_parameters_schema_is_noted_and_swaggers_is_kept():
    beside = openapi({"/x": {"get": operation("act", parameter("v", schema=INTEGER, maximum=5))}})
    own = swagger({"/x": {"get": operation("act", {"name": "v", "in": "query", "type": "integer", "maximum": 5})}})

    assert only(beside).notes == ["'maximum' of 'v' is not checked, as it stands beside the schema and not in it"]
    assert only(own).notes == []


def test_sound_limits_and_those_of_fields_that_are_never_sent_get_no_note():
    sound = {"type": "number", "minimum": "0", "exclusiveMinimum": True, "maximum": None, "example": 3, "x-max": "9,9"}
    body = record(amount=sound, id={"readOnly": True, "maximum": "1,000"})

    assert only(openapi({"/x": {"post": operation("act", body=body)}})).notes == []


def test_the_facets_of_a_wsdl_are_kept_or_noted():
    pytest.importorskip("zeep")
    wsdl = """<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:s="http://schemas.xmlsoap.org/wsdl/soap/"
      xmlns:x="http://www.w3.org/2001/XMLSchema" xmlns:t="urn:t" targetNamespace="urn:t">
    <types><x:schema targetNamespace="urn:t">
      <x:simpleType name="Amount"><x:restriction base="x:int"><x:maxInclusive value="5000"/></x:restriction>
      </x:simpleType>
      <x:simpleType name="Fee"><x:restriction base="t:Amount"><x:minExclusive value="0"/><x:totalDigits value="3"/>
      </x:restriction></x:simpleType>
      <x:simpleType name="Code"><x:restriction base="x:string"><x:length value="3"/><x:pattern value="[A-Z]+"/>
      </x:restriction></x:simpleType>
      <x:simpleType name="Name"><x:restriction base="x:string"><x:pattern value="\\i\\c*"/></x:restriction>
      </x:simpleType>
      <x:simpleType name="Day"><x:restriction base="x:int"><x:enumeration value="01"/><x:enumeration value="15"/>
      </x:restriction></x:simpleType>
      <x:element name="Pay"><x:complexType><x:sequence>
        <x:element name="amount" type="t:Amount"/><x:element name="note" type="x:string" maxOccurs="3"/>
        <x:element name="to" type="t:Name" maxOccurs="unbounded"/><x:element name="fee" type="t:Fee"/>
        <x:element name="currency" type="t:Code"/><x:element name="day" type="t:Day"/>
      </x:sequence></x:complexType></x:element>
    </x:schema></types>
    <message name="In"><part name="parameters" element="t:Pay"/></message>
    <portType name="Bank"><operation name="Pay"><input message="t:In"/></operation></portType>
    <binding name="B" type="t:Bank"><s:binding transport="http://schemas.xmlsoap.org/soap/http"/>
      <operation name="Pay"><s:operation soapAction=""/><input><s:body use="literal"/></input></operation></binding>
    <service name="S"><port name="P" binding="t:B"><s:address location="http://bank.example/"/></port></service>
    </definitions>"""

    candidate = only(wsdl.encode(), name="bank.wsdl")

    assert candidate.notes == ["these limits are not checked: pattern of 'to', totalDigits of 'fee'"]
    amount = INTEGER | {"minimum": -(2**31), "maximum": 5000}
    assert candidate.entry["input_schema"]["properties"] == {
        "amount": amount,
        "note": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 3},
        "to": {"type": "array", "items": {"type": "string"}, "minItems": 1},
        "fee": amount | {"exclusiveMinimum": 0},
        "currency": {"type": "string", "minLength": 3, "maxLength": 3, "pattern": "^([A-Z]+)$"},
        "day": INTEGER | {"enum": [1, 15]},
    }


@pytest.mark.parametrize(
    ("old", "new", "line", "character"),
    [
        ("maximum: 5000", "maximum:\xa05000", 15, "a non-breaking space (U+00A0)"),
        ("type: integer", "type:\xa0integer", 14, "a non-breaking space"),
        (LIMIT, "                  maximum:\xa05000", 14, "a non-breaking space"),
        (LIMIT, "                  {type: integer, maximum:\xa05000}", 14, "a non-breaking space"),
        ("amount:", "amount:\xa0", 13, "a non-breaking space"),
        ("maximum: 5000", "maximum\xa0: 5000", 15, "a non-breaking space"),
        ("  maximum", "\xa0\xa0maximum", 15, "a non-breaking space"),
        ("  maximum", "\u3000maximum", 15, "an ideographic space (U+3000)"),
        ("maximum", "maxi\u200bmum", 15, "a zero width space (U+200B)"),
        ("openapi: 3", "openapi:\u202f3", 1, "a narrow no-break space"),
        ("maximum: 5000", "maximum：5000", 15, "a fullwidth colon"),
        ("info: {", "info: \xa0{", 2, "a non-breaking space"),
        ("maximum: 5000", "maximum: 5000\xa0# euros", 15, "a non-breaking space"),
    ],
)
def test_an_invisible_character_in_a_description_is_named(old, new, line, character):
    with pytest.raises(InvalidInput) as raised:
        refunds(old, new)

    assert f"line {line}, column" in str(raised.value) and character in str(raised.value)


@pytest.mark.parametrize("written", ["5000\xa0", "\xa05000", "5000\u200b"])
def test_invisible_characters_around_a_value_are_spaces(written):
    assert amount_of(refunds("5000", written)) == INTEGER | {"maximum": 5000}


def test_a_non_breaking_space_inside_prose_or_quotes_is_kept():
    prose = refunds("maximum: 5000", "description: Note:\xa0in\xa0euros, always")
    quoted = refunds("maximum: 5000", 'const: "\xa0"')

    assert "euros" in amount_of(prose)["description"]
    assert amount_of(quoted)["const"] == "\xa0"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"openapi":\xa0"3.0.3"}', r"non-breaking space \(U\+00A0\) at line 1"),
        ('{\n// ours\n"openapi": "3.0.3"}', "a comment at line 2"),
        ("{“openapi”: 3}", "a curly quote"),
        ("// ours\n{}", "a comment at line 1"),
        ('{"openapi": NaN}', "no JSON number"),
        (f"```yaml\n{REFUNDS}```\n", "Markdown fence"),
    ],
)
def test_what_breaks_the_syntax_is_named(text, said):
    with pytest.raises(InvalidInput, match=said):
        previewed(text.encode())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("effect: deny", "effect:\xa0deny"),
        ("- name", "-\xa0name"),
        ("rules:", "rules\xa0:"),
        ("fund_", "\xadfund_"),
    ],
)
def test_an_invisible_character_in_a_manifest_is_named(tmp_path, old, new):
    (path := tmp_path / "rules.yaml").write_text(MANIFEST.replace(old, new))

    with pytest.raises(InvalidInput, match=r"line \d, column \d+: has a (non-breaking space|soft hyphen)"):
        read_manifests([path])


def test_a_denial_is_not_disarmed_by_an_invisible_character_after_its_pattern(tmp_path):
    (path := tmp_path / "rules.yaml").write_text(MANIFEST.replace("refund_*", "refund_*\u200b"))

    assert read_manifests([path])[0].document["capability"] == "refund_*"
