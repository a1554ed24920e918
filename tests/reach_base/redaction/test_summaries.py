import json
from decimal import Decimal
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_base import exact_json
from reach_base.redaction.presets import PRESETS
from reach_base.redaction.secrets import MASK
from reach_base.redaction.sensitive_fields import Marks, hide_fields
from reach_base.redaction.summaries import MAX_HIDDEN, Summariser

MARKED = {"type": "string", "x-sensitive": True}
SCHEMA = {
    "$defs": {"Person": {"properties": {"born": MARKED, "children": {"items": {"$ref": "#/$defs/Person"}}}}},
    "properties": {
        "who": {"$ref": "#/$defs/Person"},
        "code": {"anyOf": [{"type": "null"}, {"format": "password"}]},
        "pair": {"prefixItems": [{}, {"writeOnly": True}]},
        "labels": {"properties": {"open": {}}, "additionalProperties": MARKED},
        "product": {"properties": {"born": {"type": "string"}}},
    },
}


def summary(value, hidden=(), presets=PRESETS, size=2048):
    return Summariser(presets, hidden)(value, size)[0]


def test_marks_are_followed_through_nesting_lists_and_references():
    def value(secret):
        return {
            "who": {"name": "Ann", "born": secret, "children": [{"children": [{"born": secret}]}]},
            "code": secret,
            "pair": ["first", secret],
            "labels": {"open": "yes", "other": secret},
            "product": {"born": "2020"},
            "list": [{"api_key": secret}],
        }

    shown, hidden = hide_fields(value("s3cret"), SCHEMA)

    assert (shown, {text for _, text in hidden}) == (value(MASK), {"s3cret"})


def test_a_marked_part_sent_as_json_text_or_in_the_wrong_place_is_hidden():
    value = {"who": '{"born": "1970"}', "born": "1970"}
    assert hide_fields(value, SCHEMA, Marks(SCHEMA).names)[0] == {"who": MASK, "born": MASK}


PRIVATE_NAMES = [
    *("iban", "IBAN", "payeeIban", "IBANNumber", "bank_account", "BankAccountNo", "bank-acct", "accountNumber"),
    *("routing_number", "sortCode", "passport", "passport_no", "PassportNumber", "driversLicense", "tax_id"),
    *("driving_licence_no", "idNumber", "security_answer", "securityAnswer2", "mothers_maiden_name", "dob"),
    *("customerDOB", "date_of_birth", "DateOfBirth", "birthdate", "birthday", "Date of birth"),
    *("national_id", "residentId", "idCardNo", "ssn", "social_security_number", "身份证号"),
    *("银行账号", "銀行帳戶", "收款账户", "护照号码", "驾驶证号", "证件号码", "密保答案", "出生日期", "生日"),
]


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_bank_and_identity_details_are_known_by_their_name(name):
    value = {name: "E1234", "form": [{"name": name, "value": "E1234"}], "text": f'{{"{name}": "E1234"}}'}

    assert "E1234" not in str(summary(value))
    assert (name, "E1234") in hide_fields(value, None)[1]


@pytest.mark.parametrize(
    "name", ["account", "account_id", "bank_account_id", "bank", "adobe", "answer", "iban_verified", "tax", "valid_no"]
)
def test_names_that_only_resemble_them_are_kept(name):
    assert summary({name: "E1234"}) == {name: "E1234"}


def test_a_hidden_value_is_masked_where_it_is_echoed():
    secret = 'zü "open" sesame'
    echoes = [secret, json.dumps(secret)[1:-1], quote_plus(secret)]
    hidden = {("phrase", secret), ("code", "4821"), ("blood", "A")}
    value = {"said": [f"<{echo}>" for echo in echoes], "n": 4821, "blood": "A", "grade": "A", "ref": "48210 4821"}

    assert summary(value, hidden) == value | {
        "said": [f"<{MASK}>"] * 3,
        "n": MASK,
        "blood": MASK,
        "ref": f"48210 {MASK}",
    }


def test_with_too_many_hidden_values_to_look_for_no_value_is_shown():
    hidden = {("", f"secret-{number}") for number in range(MAX_HIDDEN + 1)}
    assert summary({"said": "secret-7", "long": "secret-8" * 999}, hidden) == {"said": MASK, "long": MASK}


@pytest.mark.parametrize("secret", ["4111111111111111", "zq@example.com", "reach_" + "Z" * 40, "q7" * 6000])
@given(padding=st.integers(0, 70))
def test_a_cut_leaves_no_part_of_what_it_went_through(secret, padding):
    shown = summary(f"{'.' * padding} {secret} {'.' * 200}", {("key", "q7" * 6000)}, size=70)

    assert MASK.startswith(shown.strip(". …"))


def test_a_fields_name_decides_about_digits_that_could_be_either():
    kept = {"order_id": "13800138000", "trackingNumber": "4111111111111111", "count": 15000000000}
    kept |= {"id": 9007199254740995, "paid": Decimal("12345678901234567.10"), "phone_verified": True}
    masked = {"phone": "4155550123", "mobile": 13800138000, "ssn": "078051120", "paid_with": 4111111111111111}

    assert summary(kept | masked) == kept | dict.fromkeys(masked, MASK)


def test_only_the_chosen_presets_apply():
    value = {"phone": "13800138000", "ann@example.com": 1, "password": "x"}
    assert summary(value, presets=["emails"]) == {"phone": "13800138000", MASK: 1, "password": MASK}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | st.text("abc 中"),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc"), inner),
)


@given(JSON, st.integers(16, 200))
def test_a_harmless_value_is_only_shortened(value, size):
    shown, notes = Summariser(PRESETS)(value, size)

    assert len(exact_json.dumps(shown)) <= size and (notes or shown == value)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ('{"password": "a\\"b", "id": 1}', '{"password": "#", "id": 1}'),
        (json.dumps(json.dumps({"token": 'a"b', "id": 1})), json.dumps(json.dumps({"token": "#", "id": 1}))),
        ('{"id": 1, "secret": {"a": "b"}}', '{"id": 1, "secret": #'),
        ("https://u:pw@h/x?api_key=k&page=2", "https://#@h/x?api_key=#&page=2"),
        ("Accept: a\nAuthorization: Bearer x\nHost: h", "Accept: a\nAuthorization: #\nHost: h"),
        ([{"name": "Authorization", "value": "Bearer x"}], [{"name": "Authorization", "value": "#"}]),
        ({"passcode": "x"}, {"passcode": "#"}),
        ({"phone": {"number": "4155550123", "price": 1234567}}, {"phone": {"number": "#", "price": 1234567}}),
    ],
)
def test_secrets_are_found_in_text_pairs_and_nested_fields(value, shown):
    assert json.dumps(summary(value)) == json.dumps(shown).replace("#", MASK)


@pytest.mark.parametrize(
    "value", ["password: is required", "https://h/a?page_token=2", {"name": "Accept", "value": "text/csv"}]
)
def test_what_only_resembles_a_written_secret_is_kept(value):
    assert summary(value) == value
