from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.adapters import adapter_class
from registry.adapters.errors import AuthenticationRefused, NotSent
from tests.support.adapter_checks import endpoint_problems, service_problems
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.fronts import Front, run_front
from tests.support.gate_calls import calling, example_of
from tests.support.programs import free_port
from tests.support.slapd import SIZE_LIMIT, SUFFIX, run_slapd
from tests.support.subjects import AWKWARD_TEXTS, EXACT_NUMBERS, REPLY_CAP, SECRET, Case, Subject

ldap = pytest.importorskip("ldap", reason="python-ldap is not installed")

PEOPLE, NOTES, READER = f"ou=people,{SUFFIX}", f"ou=notes,{SUFFIX}", f"cn=reader,{SUFFIX}"
STAFF = 25


def person(name, **attributes):
    return {"objectClass": "inetOrgPerson", "cn": name, "sn": name} | attributes


def search(filter_, *attributes, params=None, base=PEOPLE, **fields):
    return Case({"base": base, "filter": filter_, "attributes": list(attributes or ["cn"])} | fields, params or {})


@pytest.fixture(scope="module")
def slapd():
    entries = {
        READER: person("reader", userPassword=SECRET),
        PEOPLE: {"objectClass": "organizationalUnit"},
        NOTES: {"objectClass": "organizationalUnit"},
        f"uid=ann,{PEOPLE}": person("Ann Lee", mail="ann@example.com", jpegPhoto=b"text", audio=b"\x00\xff\x10"),
        f"uid=lee\\, bo,{PEOPLE}": person("Bo Lee"),
        f"uid=large,{NOTES}": person("large", description="x" * REPLY_CAP),
        f"ou=far,{NOTES}": {
            "objectClass": ["referral", "extensibleObject"],
            "ref": f"ldap://127.0.0.1:{free_port()}/{SUFFIX}",
        },
        **{f"uid=s{number},{PEOPLE}": person(f"Staff {number}") for number in range(STAFF)},
        **{f"uid=n{at},{PEOPLE}": person(str(text)) for at, text in enumerate([*AWKWARD_TEXTS, *EXACT_NUMBERS])},
    }
    with run_slapd(entries) as server:
        yield server


@pytest.fixture(scope="module")
def subject(slapd):
    def only_name(found):
        [entry] = found
        return entry["cn"][0]

    with run_front(Front(slapd.port, PEOPLE.encode())) as front:
        ann, by_name = search("(uid=ann)", "MAIL"), replace(search("(cn={value})"), pick=only_name)
        yield Subject(
            config={"url": f"ldap://127.0.0.1:{front.port}", "starttls": False},
            credential={"type": "basic", "config": {"username": READER}, "secret": SECRET},
            received=lambda: front.requests,
            down={"url": f"ldap://127.0.0.1:{free_port()}"},
            success=replace(ann, expect=[{"dn": f"uid=ann,{PEOPLE}", "MAIL": ["ann@example.com"]}]),
            bad_parameter=search("(cn={start}*)", params={"start": ""}),
            refusal=replace(search("(uid=ann)", base=f"ou=gone,{SUFFIX}"), expect="No such object"),
            slow=replace(ann, during=front.hanging),
            dropped=replace(ann, during=front.dropping),
            oversized=search("(uid=large)", "description", base=NOTES),
            text=by_name,
            numbers=by_name,
            leaks=(search("(cn=*)", "userPassword", base=READER),),
        )


@pytest.fixture
def driver(subject):
    return Driver(adapter_class("ldap"), subject)


class TestContract(Contract):
    adapter = "ldap"


def test_pages_are_followed_past_the_directorys_limit(driver):
    reply = driver.reply(search("(cn=Staff*)", page_size=SIZE_LIMIT - 3, max_entries=STAFF))

    assert {entry["cn"][0] for entry in reply.value} == {f"Staff {number}" for number in range(STAFF)}
    assert reply.truncated is None


def test_whatever_is_left_out_is_named(driver, subject):
    capped = driver.reply(search("(cn=Staff*)", page_size=3, max_entries=7))
    limited = Driver(adapter_class("ldap"), replace(subject, credential=None)).reply(search("(cn=Staff*)"))
    referred = driver.reply(search("(uid=large)", base=NOTES))

    assert (len(capped.value), capped.truncated) == (7, "more entries matched than the limit of 7")
    assert len(limited.value) == SIZE_LIMIT and "its own limit" in limited.truncated
    assert len(referred.value) == 1 and "referrals" in referred.truncated


def test_a_value_widens_neither_the_filter_nor_the_base(driver):
    def entry_of(uid):
        return search("(cn=*)", params={"uid": uid}, base=f"uid={{uid}},{SUFFIX}", scope="base")

    assert driver.reply(search("(uid={uid})", params={"uid": "*"})).value == []
    assert "No such object" in driver.error(entry_of("ann,ou=people")).message
    found = driver.reply(search("(cn=*)", params={"uid": "lee, bo"}, base=f"uid={{uid}},{PEOPLE}", scope="base"))
    assert found.value[0]["cn"] == ["Bo Lee"]


@given(st.text('a*()\\,=+#"<; é', min_size=1, max_size=6).filter(str.strip))
def test_any_text_is_one_value(text):
    from registry.adapters.ldap.search import Search

    made = Search.of({"base": "uid={text},dc=x", "filter": "(cn={text})"}, {"text": text})

    assert [[value for _, value, _ in part] for part in ldap.dn.str2dn(made.base)] == [[text], ["x"]]
    assert not set(made.filter[1:-1]) & set("*()")


def test_binary_values_are_labelled(driver):
    [entry] = driver.reply(search("(uid=ann)", "jpegPhoto", "audio", "mail", binary_attributes=["mail"])).value

    assert [entry[name][0]["data"] for name in ("jpegPhoto", "audio")] == ["dGV4dA==", "AP8Q"]
    assert entry["mail"][0]["encoding"] == "base64"


@pytest.mark.parametrize("scheme", ["ldap", "ldaps"])
def test_tls_needs_a_trusted_certificate_with_the_right_name(driver, subject, slapd, scheme):
    port = slapd.port if scheme == "ldap" else slapd.tls_port
    trusting = {"url": f"{scheme}://127.0.0.1:{port}", "ca_cert": slapd.ca_cert}

    with run_front(Front(port, SECRET.encode())) as front:
        watched = trusting | {"url": f"{scheme}://127.0.0.1:{front.port}"}
        assert driver.reply(replace(subject.success, config=watched)).value == subject.success.expect
    assert front.requests == 0
    for config in ({"url": trusting["url"]}, trusting | {"url": f"{scheme}://localhost:{port}"}):
        error = driver.error(replace(subject.success, config=config))
        assert isinstance(error, NotSent) and "not trusted" in error.message


def test_an_empty_password_is_not_taken_for_an_anonymous_login(driver, subject):
    error = driver.error(subject.success, credential=subject.credential | {"secret": ""})

    assert isinstance(error, AuthenticationRefused)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"filter": "({a}=x)"}, "only as a value"),
        ({"filter": "(&(cn=x){a})"}, "only as a value"),
        ({"base": "{a},dc=x"}, "only as a value"),
        ({"base": "uid={a},people"}, "distinguished name"),
        ({"filter": "(&(cn={a})"}, "in parentheses"),
        ({"filter": "(cn={a})(sn=b)"}, "in parentheses"),
        ({"filter": "(cn=b)"}, "would be dropped"),
    ],
)
def test_an_unfit_search_is_refused_on_saving(fields, cause):
    assert cause in endpoint_problems("ldap", {"base": "dc=x", "attributes": ["cn"]} | fields, "a")


def test_a_nested_filter_is_accepted_and_an_unfit_url_is_not():
    nested = "(&(|(cn={a}*)(age>={a}))(!(flags:1.2.840.113556.1.4.803:=2)))"

    assert endpoint_problems("ldap", {"base": "dc=x", "attributes": ["cn"], "filter": nested}, "a") == ""
    assert "ldap://" in service_problems("ldap", url="ldapi://socket")
    assert "password" in service_problems("ldap", url="ldap://me:secret@host")
    assert "link-local" in service_problems("ldap", url="ldap://169.254.0.1")


def test_the_manuals_example_runs(store, slapd, monkeypatch):
    monkeypatch.setenv("LDAP_PASSWORD", SECRET)
    manifest = example_of("ldap", {"ldap.internal": f"127.0.0.1:{slapd.tls_port}"})
    manifest["services"][0]["config"]["ca_cert"] = slapd.ca_cert

    with calling(manifest) as call:
        found = call("find_colleague", name="ann")["result"]

    assert found == [{"dn": f"uid=ann,{PEOPLE}", "cn": ["Ann Lee"], "mail": ["ann@example.com"]}]
