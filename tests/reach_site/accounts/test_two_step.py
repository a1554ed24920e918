import base64
import time
from datetime import timedelta
from unittest import mock

import pytest
from django.contrib.sessions.models import Session
from django.db import transaction
from django.test import override_settings
from django.utils import timezone

from audit.models import Entry
from reach_base.problems import InvalidInput
from reach_site.accounts.guesses import CODE_GUESSES_A_DAY, GUESSES
from reach_site.management.commands.user import Command as UserCommand
from registry.access.people import password_link, save_person
from registry.accounts import totp
from registry.accounts.models import Authenticator, GuessCount
from registry.models import Person
from registry.roles import Author
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.accounts import (
    CODE,
    LOGIN,
    TWO_STEP,
    app_code,
    is_in,
    log_in,
    offered_key,
    text_of,
    turn_on_totp,
    with_password,
)
from tests.support.browser import PASSWORD

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def bob():
    with_password("bob", "auditor")
    visitor = log_in("bob")
    visitor.key, visitor.codes = turn_on_totp(visitor)
    return visitor


def gets_in_with(code):
    visitor = log_in("bob")
    visitor.submit(CODE, code=code)
    return is_in(visitor)


def test_turning_it_on_needs_the_password_and_a_code_and_ends_other_sessions():
    person = with_password("bob", "auditor")
    here, there = log_in("bob"), log_in("bob")
    key = offered_key(here.read(TWO_STEP))
    assert "The password is wrong" in here.submit(TWO_STEP, code=app_code(key), password="wrong").text
    assert "That code is wrong" in here.submit(TWO_STEP, code=app_code(key, 5), password=PASSWORD).text
    assert not totp.is_on(person)

    assert turn_on_totp(here)[0] == key and is_in(here) and not is_in(there)


def test_the_password_alone_is_no_login_and_next_survives_the_code(bob):
    visitor, logins = Visitor(), Entry.objects.filter(kind="login", status="success")
    visitor.submit(f"{LOGIN}?next=/admin/usage/", username="bob", password=PASSWORD)
    assert not is_in(visitor) and visitor.get(TWO_STEP).url.startswith(LOGIN) and logins.count() == 1

    assert visitor.submit(CODE, code=app_code(bob.key, 1)).redirect_chain == [("/admin/usage/", 302)]
    assert logins.count() == 2


def test_a_code_works_once_and_only_near_its_time(bob):
    code = app_code(bob.key, 1)
    assert not gets_in_with(app_code(bob.key, 3)) and not gets_in_with("验证码")
    assert gets_in_with(f"{code[:3]} {code[3:]}")
    assert not gets_in_with(code) and not gets_in_with(app_code(bob.key, -1))


def test_a_recovery_code_works_once_and_until_they_are_replaced(bob):
    assert gets_in_with(bob.codes[0].upper()) and not gets_in_with(bob.codes[0])
    assert "9 recovery codes left" in bob.read(TWO_STEP)

    new = text_of(bob.submit(TWO_STEP, code=bob.codes[1]).text, "shown-once").split()
    assert not gets_in_with(bob.codes[2]) and gets_in_with(new[0])


def test_codes_are_throttled_across_logins_and_over_a_day(bob):
    for _ in range(CODE_GUESSES_A_DAY // GUESSES):
        assert not any(gets_in_with("wrong") for _ in range(GUESSES))
        assert log_in("bob").submit(CODE, code=bob.codes[0]).status_code == 429
        GuessCount.objects.exclude(ends_at__gt=timezone.now() + timedelta(hours=1)).delete()

    assert int(bob.submit(TWO_STEP, code=bob.codes[0], turn_off="")["Retry-After"]) > 23 * 3600
    assert totp.recovery_codes_left(Person.objects.get()) == 10


def test_a_password_link_does_not_skip_the_code(bob):
    visitor, new = Visitor(), "quince-ladder-77-oboe"
    visitor.submit(password_link(cast.HOST, Person.objects.get()), new_password1=new, new_password2=new)
    assert not is_in(visitor) and not is_in(log_in("bob", new, visitor))
    visitor.submit(CODE, code=bob.codes[0])
    assert is_in(visitor)


def test_a_half_finished_login_ends_with_time_or_deactivation(bob):
    visitor = log_in("bob")
    with mock.patch("time.time", return_value=time.time() + 601):
        assert visitor.get(CODE).url == f"{LOGIN}?next=%2Fadmin%2F"
    save_person(cast.HOST, "bob", active=False)
    save_person(cast.HOST, "bob", active=True)
    assert visitor.get(CODE).url.startswith(LOGIN) and Visitor().get(CODE).url == LOGIN


def test_no_secret_is_stored_in_clear_and_it_survives_new_encryption(bob):
    sessions = [session.get_decoded() for session in Session.objects.all()]
    held = Authenticator.objects.get()
    stored = repr([held.recovery_digests, list(Entry.objects.values()), sessions])
    assert base64.b32decode(bob.key) not in bytes(held.sealed_secret)
    assert not any(secret in stored for secret in [bob.key, *bob.codes, bob.codes[0].replace("-", "")])

    with transaction.atomic():
        totp.encrypt_all_again()
    assert bytes(Authenticator.objects.get().sealed_secret) != bytes(held.sealed_secret)
    assert gets_in_with(app_code(bob.key, 1))


def test_turning_it_off_takes_a_code(bob):
    bob.submit(TWO_STEP, code="000", turn_off="")
    assert not is_in(log_in("bob"))
    bob.submit(TWO_STEP, code=bob.codes[0], turn_off="")
    assert is_in(bob) and is_in(log_in("bob"))


def test_when_required_nothing_else_opens_until_it_is_on_and_it_stays_on():
    with_password("bob", "auditor")
    visitor = log_in("bob")
    with override_settings(REACH_REQUIRE_TOTP=True):
        for path in ("/admin/", "/admin/usage/", "/admin/search/"):
            assert visitor.get(path).url == f"{TWO_STEP}?next={path}"
        _, codes = turn_on_totp(visitor)
        assert is_in(visitor) and visitor.submit(TWO_STEP, code=codes[0], turn_off="").status_code == 403


def test_a_first_set_up_ends_on_the_page_that_was_asked_for():
    with_password("amy", "approver")
    amy, asked = Visitor(), "/admin/approvals/?page=2"
    with override_settings(REACH_REQUIRE_TOTP=True):
        set_up = amy.submit(amy.get(asked).url, username="amy", password=PASSWORD)
        done = amy.submit(set_up.redirect_chain[-1][0], code=app_code(offered_key(set_up.text)), password=PASSWORD)
    assert text_of(done.text, "shown-once") and f'href="{asked}"' in done.text


def test_only_an_admin_resets_it_which_logs_the_person_out(bob):
    person = Person.objects.get(username="bob")
    with pytest.raises(InvalidInput, match="only an admin"):
        totp.turn_off(Author.of(cast.person("eve", "owner")), person)
    assert bob.send(url(person, "reset_totp")).status_code == 403 and totp.is_on(person)

    Visitor("ann", "admin").send(url(person, "reset_totp"))
    assert not is_in(bob) and is_in(log_in("bob"))
    assert Entry.objects.get(actor="ann", kind="change").detail["after"] == {"two_step": "off"}


def test_the_user_command_resets_it(bob, capsys):
    UserCommand().run_from_argv(["reach", "user", "bob", "--reset-totp"])
    assert "is reset for bob" in capsys.readouterr().out and is_in(log_in("bob"))
    with pytest.raises(SystemExit, match="no person 'bobby'"):
        UserCommand().run_from_argv(["reach", "user", "bobby", "--reset-totp"])
