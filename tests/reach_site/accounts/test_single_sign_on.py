"""A real server on the tests' store, and `oidc-provider-mock` as its provider."""

import base64
import hashlib
import json
from contextlib import ExitStack
from urllib.parse import quote

import pytest
from django.contrib.sessions.models import Session
from django.core.exceptions import ImproperlyConfigured

from audit.models import Entry
from reach_base.problems import InvalidInput
from reach_site.accounts.settings import read_oidc
from reach_site.accounts.sso.people import groups_in, person_for
from registry.access.keys import create_personal_key
from registry.access.people import assigned_roles, password_link, save_person, team_names
from registry.accounts.models import SsoIdentity
from registry.models import Person
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.accounts import (
    CODE,
    LOGIN,
    TWO_STEP,
    WebClient,
    app_code,
    offered_key,
    run_identity_provider,
)
from tests.support.browser import PASSWORD
from tests.support.installation import Installation
from tests.support.programs import free_port

SECRET = "client-secret-4f9a"
GROUPS = {"it": "admin", "audit": "auditor", "care": ["owner", "team:care", "team:missing"]}
START = "/admin/login/sso/"


def oidc_variables(issuer):
    given = {"ISSUER": issuer, "CLIENT_ID": "reach", "CLIENT_SECRET": SECRET, "GROUPS": json.dumps(GROUPS)}
    return {f"REACH_OIDC_{name}": value for name, value in given.items()}


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with run_identity_provider(tmp_path_factory.mktemp("provider")) as running:
        yield running


@pytest.fixture(scope="module")
def _server(request, _opened_store, provider, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sso")
    with Installation(request.config.store, folder) as installation:
        installation.variables |= oidc_variables(provider.url)
        installation.start_second_server()
        yield installation


@pytest.fixture
def site(_server, store):
    yield _server
    assert "Traceback" not in _server.logs() and SECRET not in _server.logs()


@pytest.fixture
def sign_on(site, provider):
    with ExitStack() as clients:

        def sign_on(subject, groups, start=START, **claims):
            client = clients.enter_context(WebClient(site.url))
            client.put(f"{provider.url}/users/{quote(subject)}", json=claims | {"groups": groups}).raise_for_status()
            client.last = client.post(client.get(start).url, data={"sub": subject})
            return client

        yield sign_on


def is_in(client):
    return client.get("/admin/").url.path == "/admin/"


def test_a_first_login_creates_the_person_and_leads_to_the_page_asked_for(sign_on, provider):
    client = sign_on(
        "s-1", ["audit", "other"], f"{START}?next=/admin/usage/", preferred_username="小 王", email="w@x.cn"
    )

    person = Person.objects.get()
    assert client.last.url.path == "/admin/usage/"
    assert (person.username, person.email, assigned_roles(person)) == ("小-王", "w@x.cn", ["auditor"])
    assert (person.sso.issuer.rstrip("/"), person.sso.subject) == (provider.url, "s-1")
    assert Entry.objects.get(kind="login").actor == "小-王"


def test_the_request_carries_pkce_and_its_answer_works_once_in_that_browser(site, provider):
    with WebClient(site.url) as client, WebClient(site.url) as other:
        asked = client.get(START).url
        (state, *_), *_ = Session.objects.get().get_decoded()["socialaccount_states"].values()
        challenge = base64.urlsafe_b64encode(hashlib.sha256(state["pkce_code_verifier"].encode()).digest())
        assert (asked.params["code_challenge_method"], asked.params["code_challenge"] + "=") == (
            "S256",
            challenge.decode(),
        )

        client.put(f"{provider.url}/users/s-1", json={"groups": ["audit"]})
        back = client.post(asked, data={"sub": "s-1"}, follow_redirects=False).headers["Location"]
        assert "has expired" in other.get(back).text and not is_in(other)
        assert client.get(back).url.path == "/admin/"
        client.post("/admin/logout/", data={"csrfmiddlewaretoken": client.cookies["reach_csrf"]})
        assert "has expired" in client.get(back).text


@pytest.mark.parametrize(
    ("query", "answer", "message"),
    [({}, {"action": "deny"}, "did not log you in"), ({"nonce": "another"}, {"sub": "s-1"}, "could not be used")],
)
def test_a_denial_or_a_token_for_another_login_lets_nobody_in(site, provider, query, answer, message):
    with WebClient(site.url) as client:
        client.put(f"{provider.url}/users/s-1", json={"groups": ["it"]})
        assert message in client.post(client.get(START).url.copy_merge_params(query), data=answer).text
    assert not Person.objects.exists()


def test_roles_and_mapped_teams_follow_the_provider_and_are_recorded(sign_on):
    cast.configure(teams=[{"name": "care"}])
    first = sign_on("s-1", ["it", "care"], preferred_username="olga")
    cast.configure(teams=[{"name": "by-hand", "members": ["olga"]}])
    person = Person.objects.get()
    assert (assigned_roles(person), team_names(person)) == (["admin", "owner"], ["by-hand", "care"])

    sign_on("s-1", "audit", preferred_username="renamed")
    change = Entry.objects.filter(subject="person olga").latest("pk")
    assert change.actor == "sso:provider" and change.detail["before"]["roles"] == ["admin", "owner"]
    assert change.detail["after"] == {"email": "", "active": True, "roles": ["auditor"], "teams": ["by-hand"]}
    assert first.get("/admin/registry/person/add/").status_code == 403


def test_someone_with_no_mapped_group_gets_in_nowhere(sign_on):
    stranger = sign_on("s-1", ["other", "admin"])
    assert "None of your groups" in stranger.last.text and not is_in(stranger) and not Person.objects.exists()

    earlier = sign_on("s-1", ["it"])
    user = {"user_id": "emp-1", "person": Person.objects.get().username}
    cast.configure(agents=[{"name": "desk", "personal_keys": ["*"]}], end_users=[user])
    create_personal_key(cast.HOST, Person.objects.get(), "desk")
    assert is_in(earlier) and not is_in(sign_on("s-1", []))
    assert not is_in(earlier) and assigned_roles(Person.objects.get()) == []
    assert Person.objects.get().keys.get().revoked_at


def test_an_identity_never_takes_over_an_account_by_name_email_or_subject(sign_on):
    ann = save_person(cast.HOST, "ann", roles=["admin"], email="ann@example.com")
    SsoIdentity.objects.create(person=cast.person("bob", "admin"), issuer="https://old.example.com", subject="s-1")
    for subject in ("s-1", "s-2"):
        assert is_in(sign_on(subject, ["audit"], preferred_username="ann", email=ann.email, email_verified=True))

    assert {person.username: assigned_roles(person) for person in Person.objects.all()} == {
        "ann": ["admin"],
        "bob": ["admin"],
        "ann-sso": ["auditor"],
        "ann-sso-2": ["auditor"],
    }


def test_they_get_no_password_and_stay_out_once_deactivated(sign_on):
    earlier, admin = sign_on("s-1", ["audit"]), Visitor("ann", "admin")
    person = Person.objects.get(username="s-1")
    with pytest.raises(InvalidInput, match="uses single sign-on"):
        password_link(cast.HOST, person)

    admin.submit(url(person), active="", roles=["admin"])
    again = sign_on("s-1", ["it"])
    assert "deactivated" in again.last.text and not is_in(again) and not is_in(earlier)
    assert assigned_roles(Person.objects.get(pk=person.pk)) == ["auditor"]


def test_single_sign_on_does_not_skip_the_code(sign_on):
    first = sign_on("s-1", ["audit"])
    key = offered_key(first.get(TWO_STEP).text)
    first.submit(TWO_STEP, code=app_code(key))

    second = sign_on("s-1", ["audit"])
    assert second.last.url.path == CODE and not is_in(second)
    assert second.submit(CODE, code=app_code(key, 1)).url.path == "/admin/"


def test_allauth_adds_no_page(sign_on):
    client = sign_on("s-1", ["it"])
    paths = ["/accounts/signup/", "/accounts/password/reset/", "/admin/password_reset/", "/admin/account/"]
    assert {client.get(path).status_code for path in [*paths, "/admin/socialaccount/socialapp/"]} == {404}


def test_local_login_outlasts_the_provider_unless_switched_off(installation):
    installation.variables |= oidc_variables(f"http://127.0.0.1:{free_port()}")
    server = installation.start_server()
    link = installation.run("user", "ann", "--role", "admin").stdout.split()[-1]
    with WebClient(installation.url) as client:
        assert "provider cannot be reached" in client.get(START).text
        client.submit(link, new_password1=PASSWORD, new_password2=PASSWORD)
        assert client.submit(LOGIN, username="ann", password=PASSWORD).url.path == "/admin/"

        server.kill()
        installation.variables["REACH_PASSWORD_LOGIN"] = "false"
        installation.start_server()
        assert not is_in(client)
        refused = client.post(
            LOGIN, data={"username": "ann", "password": PASSWORD, "csrfmiddlewaretoken": client.cookies["reach_csrf"]}
        )
        assert START in refused.text and 'name="password"' not in refused.text and not is_in(client)
    assert "the value 'root'" in installation.refuses("export", REACH_OIDC_GROUPS='{"it": "root"}')


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("ISSUER", "http://id.example.com"), ("ISSUER", "https://["), ("CLIENT_SECRET", "")],
        *[("GROUPS", "it=admin"), ("GROUPS", "{}"), ("GROUPS", '{"it": []}'), ("GROUPS", '{"it": 1}')],
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    for variable, given in (oidc_variables("https://id.example.com") | {f"REACH_OIDC_{name}": value}).items():
        monkeypatch.setenv(variable, given)
    with pytest.raises(ImproperlyConfigured, match=f"REACH_OIDC_{name}"):
        read_oidc()


def test_groups_are_found_under_a_path_or_a_url():
    claims = {"realm_access": {"roles": ["a", 1, {}]}, "https://example.com/groups": "b", "sub": "s"}
    names = ["realm_access.roles", "https://example.com/groups", "sub.groups", "groups"]
    assert [groups_in(claims, name) for name in names] == [["a"], ["b"], [], []]


@pytest.mark.parametrize(("extra", "name"), [({"staff_id": "e17"}, "e17"), ({}, "s-1")])
def test_a_name_comes_from_the_chosen_claim_or_the_subject(store, monkeypatch, extra, name):
    for variable, value in (oidc_variables("https://id.test") | {"REACH_OIDC_NAME_CLAIM": "staff_id"}).items():
        monkeypatch.setenv(variable, value)
    claims = {"iss": "https://id.test", "sub": "s-1", "groups": ["audit"]}
    editable = {"preferred_username": "cfo", "email": "cfo@example.com"}
    assert person_for(read_oidc(), claims | editable | extra).username == name
