from ipaddress import IPv4Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base.addresses import (
    AddressRefused,
    Privacy,
    allowed_answers,
    host_problem,
    privacy_of,
    resolve,
    url_problem,
)
from reach_base.deadline import Deadline

FORBIDDEN = [
    "169.254.169.254",
    "169.254.169.254.",
    "169.254.0.1",
    "169.254.43518",
    "169.16689662",
    "2852039166",
    "0xA9FEA9FE",
    "0xa9.0xfe.0xa9.0xfe",
    "0251.0376.0251.0376",
    "%31%36%39.254.169.254",
    "１６９。２５４。１６９。２５４",
    "100.100.100.200",
    "metadata.google.internal",
    "Metadata.Google.Internal.",
    "[fe80::1]",
    "[FEBF::1]",
    "[fe80::1%25eth0]",
    "[::ffff:169.254.169.254]",
    "[::ffff:a9fe:a9fe]",
    "[::169.254.169.254]",
    "[64:ff9b::a9fe:a9fe]",
    "[64:ff9b:1::a9fe:a9fe]",
    "[fd00:ec2::254]",
    "[fd00:0ec2:0:0:0:0:0:0254%251]",
]
ORDINARY = ["127.0.0.1", "10.0.0.5", "192.168.1.9", "169.255.0.1", "[::1]", "[fd12::1]", "[::ffff:10.0.0.5]"]
NAMES = ["localhost", "crm.internal.", "order_service", "bücher.example", "169.254.example"]


@pytest.mark.parametrize("host", FORBIDDEN)
def test_link_local_and_metadata_addresses_are_refused_in_every_spelling(host):
    assert "link-local" in host_problem(host)
    assert "link-local" in host_problem(host.strip("[]"))
    assert "link-local" in url_problem(f"http://{host}:8080/x")


@pytest.mark.parametrize("host", ORDINARY + NAMES)
def test_private_addresses_and_names_pass(host):
    assert host_problem(host) is None
    assert url_problem(f"https://{host}:8443/api?x=1") is None


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("ftp://crm/", "http:// or https://"),
        ("crm:8080", "http:// or https://"),
        ("", "http:// or https://"),
        ("http:///orders", "must name a host"),
        ("http://crm:0", "port"),
        ("http://crm:65536", "port"),
        ("http://crm:http", "port"),
        ("http://ann:hunter2@crm", "user name or password"),
        ("http://@crm", "user name or password"),
        ("http://crm/\r\nX: 1", "control characters"),
        ("http://crm\\.other/", "backslashes"),
        (" http://crm", "spaces"),
        ("http://[::1", "not a valid URL"),
        ("http://a..b/", "valid host"),
        ("http://{region}.crm/", "valid host"),
    ],
)
def test_a_malformed_url_is_refused_with_its_cause(url, cause):
    assert cause in url_problem(url)
    assert "hunter2" not in url_problem(url)


def test_one_forbidden_answer_refuses_the_name():
    with pytest.raises(AddressRefused, match=r"crm resolves to 169\.254\.0\.9"):
        allowed_answers("crm", ["10.0.0.5", "169.254.0.9"])


def test_answers_keep_their_order_without_repeats():
    assert allowed_answers("crm", ["fd12::1", "10.0.0.5", "fd12::1"]) == ["fd12::1", "10.0.0.5"]


def test_a_literal_needs_no_lookup_and_so_no_time():
    assert resolve("127.0.0.1", 80, Deadline.after(0)) == ["127.0.0.1"]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**32 - 1) | st.integers(0xA9FD_FF00, 0xA9FF_00FF))
def test_all_spellings_of_an_address_get_one_verdict(number):
    address = IPv4Address(number)
    octal = ".".join(f"0{byte:o}" for byte in address.packed)
    spellings = [str(address), str(number), hex(number), octal, f"::ffff:{address}", f"64:ff9b::{address}"]
    assert {host_problem(spelling) is not None for spelling in spellings} == {address.is_link_local}


@settings(derandomize=True, deadline=None)
@given(st.text() | st.text("0123456789abcdefx.:%[]@/"))
def test_any_text_gets_a_verdict(text):
    assert isinstance(url_problem(f"http://{text}"), str | None)
    assert isinstance(host_problem(text), str | None)


@pytest.mark.parametrize(
    ("privacy", "hosts"),
    [
        (Privacy.PUBLIC, "8.8.8.8 [2606:4700::1] 64:ff9b::808:808 files.example localhost.example"),
        (Privacy.PRIVATE, "10.0.0.1 172.16.0.1 0xc0a80001 100.64.0.1 [fd00::1] fec0::1 ::ffff:10.0.0.1"),
        (Privacy.LOOPBACK, "127.0.0.1 127.9 0 0.0.0.0 [::1] :: ::ffff:7f00:1 LocalHost. a.localhost"),
    ],
)
def test_an_address_is_public_private_or_this_machines_however_it_is_spelt(privacy, hosts):
    assert [host for host in hosts.split() if privacy_of(host) != privacy] == []
