import re

from django.contrib.sessions.models import Session

from audit.models import Entry
from registry.keys import key_digest
from registry.models import Key, Person
from registry.people import assigned_roles, password_link, save_person
from tests.console.visitor import Visitor, errors, url
from tests.support import cast
from tests.support.browser import PASSWORD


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
    for name, cause in [("bob", "already exists"), ("ｂob", "already exists"), ("b b", "valid username")]:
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
