from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import pytest
from django.contrib.auth.hashers import MD5PasswordHasher
from django.db import connection
from django.db.models import F
from hypothesis import given
from hypothesis import strategies as st

from audit.models import Entry
from reach_site.accounts.guesses import (
    GUESSES,
    GUESSES_AN_ADDRESS,
    Allowance,
    Throttled,
    guessing,
    network_of,
    prune_guesses,
)
from registry.access.people import password_link
from registry.accounts.models import GuessCount
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.accounts import LOGIN, WebClient, is_in, log_in, visitor_from, with_password
from tests.support.browser import PASSWORD

NEW = "quince-ladder-77-oboe"


@pytest.fixture
def ann(store):
    return with_password("ann", "admin")


def spend(name):
    for number in range(GUESSES):
        assert log_in(name, "wrong", visitor_from(f"192.0.2.{number}")).last.status_code == 200


@pytest.mark.parametrize("name", ["ann", "nobody"])
def test_a_name_is_throttled_from_every_address_without_hashing_a_password(ann, name):
    spend(name)
    with mock.patch.object(MD5PasswordHasher, "encode") as hashing:
        refused = log_in(name)

    assert not hashing.called and not is_in(refused)
    assert refused.last.status_code == 429 and 0 < int(refused.last["Retry-After"]) <= 900
    assert "Try again in 15 minutes" in refused.last.text
    assert Entry.objects.filter(kind="login", status="failed").count() == GUESSES + 1


def test_another_spelling_of_a_name_shares_its_count(ann):
    spend(" ａnn ")
    assert log_in("ann").last.status_code == 429


def test_an_address_is_throttled_across_names_and_others_are_not(ann):
    for number in range(GUESSES_AN_ADDRESS):
        log_in(f"name-{number}", "wrong", visitor_from(f"2001:db8::{number}"))

    assert log_in("ann", visitor=visitor_from("2001:db8::ffff")).last.status_code == 429
    assert is_in(log_in("ann", visitor=visitor_from("2001:db8:1::1")))


def test_right_passwords_cost_nothing_and_clear_nothing(ann):
    for _ in range(GUESSES - 1):
        log_in("ann", "wrong")
    assert all(is_in(log_in("ann")) for _ in range(3))
    log_in("ann", "wrong")
    assert not is_in(log_in("ann"))


def test_the_wait_ends_and_refused_tries_do_not_extend_it(ann):
    spend("ann")
    before = list(GuessCount.objects.values())
    log_in("ann", "wrong")
    prune_guesses()
    assert list(GuessCount.objects.values()) == before

    GuessCount.objects.update(ends_at=F("ends_at") - timedelta(minutes=15))
    assert is_in(log_in("ann"))
    prune_guesses()
    assert not GuessCount.objects.filter(count__gt=0).exists()


def test_a_browser_that_has_logged_in_is_not_locked_out_by_others_but_has_its_own_limit(ann):
    own, colleagues = log_in("ann"), log_in(with_password("bob").username)
    for visitor in (own, colleagues):
        visitor.send("/admin/logout/")
    spend("ann")

    assert not is_in(log_in("ann", visitor=colleagues))
    assert is_in(log_in("ann", visitor=own))
    own.send("/admin/logout/")
    for _ in range(GUESSES):
        log_in("ann", "wrong", own)
    assert log_in("ann", visitor=own).last.status_code == 429


def test_a_password_link_lets_a_new_browser_in_and_forgets_the_old_ones(ann):
    old, new = log_in("ann"), Visitor()
    spend("ann")
    ann.refresh_from_db()
    new.submit(password_link(cast.HOST, ann), new_password1=NEW, new_password2=NEW)

    assert log_in("ann", NEW, old).last.status_code == 429
    assert is_in(log_in("ann", NEW, new))


def test_the_old_password_cannot_be_guessed_from_inside_a_session(ann):
    visitor, new = log_in("ann"), {"new_password1": NEW, "new_password2": NEW}
    tries = ["wrong"] * GUESSES + [PASSWORD]
    statuses = [visitor.submit("/admin/password_change/", old_password=old, **new).status_code for old in tries]
    assert statuses == [200] * GUESSES + [429] and is_in(log_in("ann"))


def test_guesses_made_at_once_do_not_exceed_the_allowance(store):
    def guess(_):
        try:
            with guessing([Allowance("one", 3), Allowance("other", 10)]):
                raise ValueError
        except (Throttled, ValueError) as error:
            return type(error)
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(guess, range(16))).count(ValueError) == 3


@given(st.ip_addresses(v=6), st.integers(0, 2**64 - 1), st.ip_addresses(v=4))
def test_an_ipv6_subscriber_is_one_address_and_mapped_ipv4_is_itself(address, host, old):
    first = type(address)(int(address) >> 64 << 64 | 1 << 127)
    assert network_of(str(first)) == network_of(str(first + host))
    assert network_of(f"::ffff:{old}") == network_of(str(old)) == str(old)


def test_counts_survive_a_restart_and_only_a_trusted_proxy_names_the_client(installation):
    def guess():
        with WebClient(installation.url, headers={"X-Forwarded-For": "198.51.100.1, 192.0.2.7"}) as client:
            return client.submit(LOGIN, username="ann", password="wrong").status_code

    server = installation.start_server()
    assert [guess() for _ in range(GUESSES)] == [200] * GUESSES
    server.kill()
    installation.variables["REACH_TRUSTED_PROXIES"] = "10.0.0.0/8, 127.0.0.1"
    installation.start_server()

    assert guess() == 429
    *direct, proxied = installation.rows("SELECT detail FROM audit_entry WHERE kind = 'login' ORDER BY id")
    assert "127.0.0.1" in direct[0][0] and "192.0.2.7" in proxied[0]
