import io
import re

import pytest
from django.contrib.sessions.models import Session

from audit.models import Entry
from reach_base.problems import InvalidInput
from reach_site.management.commands.key import Command as KeyCommand
from registry.access.keys import key_digest
from registry.access.people import assigned_roles, password_link, save_person
from registry.models import Key, Person
from tests.reach_site.console.visitor import Visitor, errors, url
from tests.support import cast
from tests.support.browser import PASSWORD

KEYS = "/admin/registry/key/"


def shown_once(visitor, response):
    """The secret on the page, having checked that it went nowhere else."""
    secret = re.search(r'id="shown-once">([^<]+)<', response.text)[1]
    assert response.redirect_chain == []
    assert "no-store" in response["Cache-Control"]
    sessions = [session.get_decoded() for session in Session.objects.all()]
    assert secret[-30:] not in f"{visitor.cookies}{sessions}{list(Entry.objects.values())}{visitor.read('/admin/')}"
    return secret


def passwords(password):
    return {"new_password1": password, "new_password2": password}


def test_a_key_is_shown_once_and_can_be_revoked(teams, admin):
    secret = shown_once(admin, admin.submit("/admin/registry/key/add/", holder="agent:support"))
    key = Key.objects.get(digest=key_digest(secret), agent__name="support")
    assert secret not in admin.read(url(key))
    assert "The key is revoked" in admin.submit(url(key, "revoke")).text
    assert Key.objects.get().revoked_at
    assert "can no longer be done" in admin.send(url(key, "revoke")).text


def test_a_key_has_a_name_that_can_be_changed_and_searched_for(teams, admin):
    secret = shown_once(admin, admin.submit(f"{KEYS}add/", holder="agent:support", name="Help desk"))
    key, other = Key.objects.get(label="Help desk"), cast.agent_key("support")
    assert "not hold a key" in errors(admin.submit(url(key), name=secret))["name"]
    admin.submit(url(key), name="<b>Billing</b>")

    found = admin.send(f"{KEYS}find/", q="billing").text
    assert "&lt;b&gt;Billing" in found and other[:12] not in found
    assert Entry.objects.filter(subject=f"key {key}").latest("pk").detail["after"]["name"] == "<b>Billing</b>"
    assert Visitor("aud", "auditor").send(url(key), name="Mine").status_code == 403


def test_a_pasted_key_finds_its_row_and_goes_into_no_address(teams, admin):
    secret, other = cast.agent_key("support"), cast.agent_key("support")
    row = url(Key.objects.get(digest=key_digest(secret)))
    for pasted in (f" {secret}\n", f'"Authorization": "Bearer {secret}"', secret.removeprefix("reach_")):
        assert admin.send(f"{KEYS}find/", q=pasted).redirect_chain == [(row, 302)]

    cut_short = admin.send(f"{KEYS}find/", q=secret[:-5])
    assert cut_short.redirect_chain == [(f"{KEYS}?q={secret[:12]}", 302)]
    assert row in cut_short.text and other[:12] not in cut_short.text and secret[:13] not in cut_short.text
    assert Visitor("olga", "owner").send(f"{KEYS}find/", q=secret).status_code == 403


def test_the_key_command_names_a_key_and_finds_it_from_standard_input(teams, capsys, monkeypatch):
    def run(*arguments, typed=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        KeyCommand().run_from_argv(["reach", "key", *arguments])
        return capsys.readouterr().out

    secret = run("support", "--name", "Help desk")
    found = run("--find", typed=secret)
    assert "name: Help desk\nagent: support\nstate: active" in found and secret[:13] not in found
    with pytest.raises(SystemExit, match="No key here"):
        run("--find", typed=secret[:-3])
    with pytest.raises(SystemExit, match="at most 64"):
        run("support", "--name", "x" * 65)


def test_a_new_person_gets_a_link_that_works_once(admin):
    link = shown_once(admin, admin.submit("/admin/registry/person/add/", username="bob", roles=["owner", "auditor"]))
    path, bob = link.removeprefix("http://localhost"), Visitor()
    opened = bob.open_form(path)
    assert "too short" in bob.submit(path, opened, **passwords("short")).text
    for _click in range(2):
        assert "Your password is set" in bob.submit(path, opened, **passwords(PASSWORD)).text
    assert bob.submit(path, opened, **passwords("another-good-password")).status_code == 410
    person = Person.objects.get(username="bob")
    assert person.check_password(PASSWORD)
    assert assigned_roles(person) == ["auditor", "owner"]


def test_a_link_is_dead_for_someone_else_and_once_deactivated(store):
    link, other = (password_link(cast.HOST, cast.person(name)).split("/") for name in ("bob", "eve"))
    assert Visitor().get("/".join([*link[:-2], *other[-2:]])).status_code == 410
    assert Visitor().get("/".join(link)).status_code == 200
    save_person(cast.HOST, "bob", active=False)
    assert Visitor().get("/".join(link)).status_code == 410


def test_a_taken_or_bad_name_is_an_error(admin):
    cast.person("bob", "auditor")
    cast.person("émile")
    with pytest.raises(InvalidInput, match="émile already exists"):
        save_person(cast.HOST, "Émile")
    taken = [(name, "already exists") for name in ("bob", "ｂob", "Bob")]
    for name, cause in [*taken, ("b b", "valid username")]:
        assert cause in errors(admin.submit("/admin/registry/person/add/", username=name, roles=["admin"]))["username"]
    assert assigned_roles(Person.objects.get(username="bob")) == ["auditor"]


def test_an_admin_cannot_lock_themselves_out(admin):
    ann = Person.objects.get()
    assert "your own admin access" in errors(admin.submit(url(ann), roles=["auditor"]))["roles"]
    assert assigned_roles(ann) == ["admin"]


def test_deactivating_ends_a_login_and_a_stale_form_does_not_bring_it_back(admin):
    bob = Visitor("bob", "auditor")
    path = url(Person.objects.get(username="bob"))
    opened = admin.open_form(path)
    admin.submit(path, active=[])
    assert "changed by someone else" in admin.submit(path, opened, email="bob@example.com").text
    assert bob.get("/admin/").url.startswith("/admin/login/")
