import re

import pytest
from django.contrib import admin as django_admin

from audit.alerts import raise_alert
from audit.models import Alert, Delivery, Entry
from reach_base.pages.display import page_url
from registry.manifests.files import export_manifest
from registry.models import (
    Agent,
    Capability,
    Channel,
    Credential,
    EndUser,
    Grant,
    Key,
    Person,
    Proposal,
    Rule,
    Service,
    Team,
    Workflow,
)
from registry.roles import Author
from routing.calls.models import Call
from routing.workflows.models import Run
from routing.workflows.schedules.models import Schedule
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.flows import step, workflow
from tests.support.schedules import schedule
from tests.support.searching import write

pytestmark = pytest.mark.usefixtures("teams")
MODELS = {Service, Capability, Credential, Agent, Grant, Key, Person, Team, Call, Entry, Alert, Channel, Delivery}
MODELS |= {EndUser, Rule, Proposal, Schedule, Workflow, Run}
MAY_OPEN = {
    "admin": MODELS,
    "auditor": MODELS,
    "owner": {Service, Capability, Credential, Proposal, Alert, Entry},
    "approver": {Call},
    None: set(),
}


@pytest.fixture
def rows():
    """One row of each kind that needs no server, and the owner's where that matters."""
    cast.agent_key("support")
    raise_alert("test", Alert.Severity.WARNING, "Look at this", service="shop")
    cast.configure(channels=[{"name": "ops", "type": "slack", "url": "http://127.0.0.1:9/hook"}])
    cast.configure(end_users=[{"user_id": "u-1"}], rules=[{"name": "never", "when": "false", "effect": "deny"}])
    schedule()
    cast.configure(workflows=[workflow(step("query_order", params=cast.ORDER))])
    Delivery.objects.create(channel="ops", event="test", state="failed")
    cast.configure(Author.of(cast.person("olga", "owner")), capabilities=[cast.refund_order(retries=9)])
    write("r-1", service="shop")
    return [model.objects.first() for model in MODELS - {Call, Run, Capability, Workflow, Entry}] + [
        Workflow.objects.get(name="flow"),
        Capability.objects.get(name="query_order"),
        Entry.objects.get(request_id="r-1"),
    ]


def visitor(role):
    return Visitor("olga", *filter(None, [role]))


def everything():
    # A server that an earlier test started may be sealing the entries, which leaves their MACs alone.
    macs = set(Entry.objects.values_list("mac"))
    return export_manifest(), macs, [list(model.objects.values()) for model in (Key, Person, Alert)]


def test_every_registered_page_is_covered_here():
    assert set(django_admin.site._registry) == MODELS


@pytest.mark.parametrize("role", MAY_OPEN)
def test_each_role_is_offered_and_can_open_only_its_pages(role, rows):
    person = visitor(role)
    home = person.read("/admin/")
    assert ("You have no role yet" in home) == (role is None)
    offered = home + "".join(person.read(entry["link"]) for entry in person.sidebar() if len(entry["tabs"]) > 1)
    for model in MODELS:
        path, allowed = page_url(model, "changelist"), model in MAY_OPEN[role]
        assert (f'href="{path}"' in offered, person.get(path).status_code) == (allowed, 200 if allowed else 403), model
    for row in rows:
        assert person.get(url(row)).status_code == (200 if type(row) in MAY_OPEN[role] else 403), row


@pytest.mark.parametrize("role", ["auditor", "owner", "approver", None])
def test_only_admins_add_delete_and_operate(role, rows):
    person = visitor(role)
    token = {"csrfmiddlewaretoken": person.open_form("/admin/")["csrfmiddlewaretoken"]}
    before = everything()
    for row in rows:
        if role == "owner" and isinstance(row, Alert | Service | Capability | Credential | Proposal):
            continue  # Owners acknowledge the alerts of their own services, and propose changes.
        operations = [each.name for each in django_admin.site.get_model_admin(type(row)).operations]
        for path in [page_url(row, "add"), *(url(row, page) for page in ("delete", *operations))]:
            assert (person.get(path).status_code, person.post(path, token).status_code) == (403, 403), path
        assert person.post(url(row), token).status_code == 403, row
        for action in ("delete_selected", "acknowledge_selected"):
            person.post(
                page_url(row, "changelist"), token | {"action": action, "_selected_action": row.pk, "confirmed": ""}
            )
    assert everything() == before


def test_nothing_changes_by_get_without_a_token_or_without_a_login(admin, rows):
    paths = [
        url(Agent.objects.first(), "delete"),
        url(Key.objects.get(), "revoke"),
        url(Alert.objects.get(), "acknowledge"),
    ]
    before = everything()
    for path in [*paths, url(Person.objects.first(), "invite")]:
        assert (admin.get(path).status_code, admin.post(path).status_code) == (200, 403)
        assert Visitor().get(path).url.startswith("/admin/login/")
    assert everything() == before


def test_an_owner_finds_no_trace_of_another_teams_rows(owner):
    lists = [page_url(model, "changelist") for model in MAY_OPEN["owner"]]
    for path in ["/admin/", url(Service.objects.get(name="shop")), *lists]:
        assert "vault" not in owner.read(path), path
    for path in lists:
        assert "Nothing matches" in owner.read(path, q="vault")
    assert "Nothing matches" in owner.read("/admin/registry/capability/", service="vault")
    assert "vault" not in owner.read("/admin/search/", s="vaul", extended=1)
    found = owner.get("/admin/autocomplete/", {"app_label": "registry", "model_name": "route", "field_name": "service"})
    assert [result["text"] for result in found.json()["results"]] == ["shop"]
    for model in (Service, Capability, Credential):
        for row in model.objects.filter(name__contains="vault"):
            answers = owner.get(url(row)), owner.get(url(row, "history")), owner.send(url(row), description="Mine")
            assert [answer.status_code for answer in answers] == [404, 404, 404]


def test_an_owner_directly_changes_only_descriptions_and_tags(owner):
    row = Capability.objects.get(name="refund_order")
    owner.submit(url(row), description="Better", tags="money\r\nshop")
    owner.submit(url(row), description="A read", action="read", idempotent="on", state="draft")
    row.refresh_from_db()
    assert (row.description, row.tags) == ("Better", ["money", "shop"])
    assert (row.action, row.idempotent, row.state) == ("write", False, "active")


def test_an_owner_who_is_also_an_auditor_reads_all_but_edits_only_their_own():
    person, vault = Visitor("olga", "owner", "auditor"), Service.objects.get(name="vault")
    assert "<textarea" not in person.read(url(vault))
    assert person.send(url(vault), description="Mine").status_code == 403
    assert "Saved" in person.submit(url(Service.objects.get(name="shop")), description="Mine").text


@pytest.mark.parametrize(
    "query",
    ["nonsense=1", "p=999", "id__in=x", "_to_field=name", "password__startswith=p", "digest__gt=a", "enabled__exact=x"],
)
def test_nonsense_in_a_filter_gives_a_message(admin, query):
    for model in (Person, Key, Service):
        response = admin.get(f"{page_url(model, 'changelist')}?{query}", follow=True)
        assert response.status_code == 200
        assert query == "p=999" or "that this list does not have" in response.text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("audit/entry/?q=%00", 400),
        ("audit/entry/?since=0001-01-01+00:00%2B14:00", 200),
        ("audit/entry/?at__gte=soon&o=9.x.-1", 200),
        ("audit/entry/?q=%22%27%ff&agent=%25", 200),
        ("calls/call/%00/change/", 400),
        ("calls/call/_00/change/", 404),
        ("registry/agent/x/change/", 404),
        (f"registry/agent/{10**30}/delete/", 404),
        ("registry/service/add/?config=x&enabled=x&team=x", 200),
        ("search/?s=a&page=x", 200),
        ("r/1/1/", 404),
        ("auth/group/", 404),
        ("set-password/%ff/x/", 410),
        (f"set-password/{'OTk5' * 10}/x/", 410),
    ],
)
def test_nonsense_in_an_address_is_never_a_server_error(admin, path, status):
    assert admin.get(f"/admin/{path}", follow=True).status_code == status


@pytest.mark.parametrize("selected", ["x", "\x00", "", str(10**30)])
def test_nonsense_in_a_selection_is_refused(admin, selected):
    response = admin.send("/admin/registry/agent/", action="delete_selected", index=0, _selected_action=selected)
    assert response.status_code == 400


def test_pages_hold_no_inline_script(admin, rows):
    for path in ["/admin/", *map(url, rows)]:
        assert not re.findall(r"<script(?![^>]*\bsrc=\"/)", admin.read(path)), path
