"""Walks every URL pattern as an owner of another team."""

import re
from itertools import product

import pytest
from django.urls import URLResolver, get_resolver

from registry.access.keys import create_key
from registry.manifests.files import export_manifest
from registry.models import Capability, Credential, Proposal, Service
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.api import Api
from tests.support.teams import DEPOT_URL, SHOP_URL, opened

# In every name and address of the first team.
MARK = "quokka"
_PARAMETER = re.compile(r"\(\?P<\w+>[^)]*\)|<[^>]+>")


def patterns(urlconf):
    def walk(entries, prefix):
        for entry in entries:
            path = prefix + _PARAMETER.sub("{id}", str(entry.pattern)).strip("^$")
            yield from walk(entry.url_patterns, path) if isinstance(entry, URLResolver) else [path]

    return sorted({path for path in walk(get_resolver(urlconf).url_patterns, "/") if "logout" not in path})


def entries(service, url, team):
    route = {"service": service, "path": f"/{service}/{{order_id}}"}
    return {
        "services": [cast.http_service(service, f"{url}/{service}", team=team)],
        "credentials": [cast.shop_key(name=f"{service}-key", service=service)],
        "capabilities": [cast.query_order(name=f"{service}_tool", endpoint_config=route, visibility="team")],
    }


@pytest.fixture
def theirs(staff):
    """The ids of the first team's rows, live and pending."""
    cast.configure(**entries(MARK, SHOP_URL, "care"))
    cast.configure(**entries("van", DEPOT_URL, "field"))
    cast.configure(staff.owner, **entries(f"{MARK}-new", SHOP_URL, "care"))
    models = (Service, Credential, Capability, Proposal)
    return {model._meta.model_name: model.objects.filter(name__contains=MARK).first().pk for model in models}


def everything():
    return export_manifest(), list(Proposal.objects.values("name", "status", "revision"))


def test_no_page_filter_or_action_reaches_another_teams_rows(theirs):
    outsider, before = Visitor("otto", "owner"), everything()
    token = outsider.open_form("/admin/")["csrfmiddlewaretoken"]
    form = {"csrfmiddlewaretoken": token, "description": "Mine", "confirmed": "", "publish": "", "index": 0}
    form["chosen"] = [f"{pk}:{seen}" for pk, seen in opened().items()]
    paths = [path for path in patterns(None) if path.startswith("/admin/")]
    assert "/admin/registry/capability/{id}/versions/" in paths

    for pattern in paths:
        pk = next((pk for name, pk in theirs.items() if f"/{name}/" in pattern), theirs["service"])
        path = pattern.replace("{id}", str(pk))
        answers = [outsider.get(path), outsider.post(path, form)]
        if pattern.count("/") == 4 and answers[0].status_code == 200:
            answers.append(outsider.get(path, {"q": MARK[:4]}))
            for action in ("delete_selected", "withdraw_selected"):
                answers.append(outsider.post(path, form | {"action": action, "_selected_action": pk}, follow=True))
        for answer in answers:
            assert answer.status_code < 500, path
            assert MARK.encode() not in answer.getvalue(), path
    assert f"{MARK}_tool" not in outsider.read("/admin/registry/capability/", service=MARK)
    assert f"{SHOP_URL}/{MARK}" not in outsider.read("/admin/registry/service/add/", pending=f"{MARK}-new")
    assert everything() == before


def test_no_api_route_does(theirs, staff, gateway):
    outsider, before = Api(gateway.url, create_key(cast.HOST, staff.outsider.person)), everything()
    paths = [path for path in patterns("routing.api.rest.urls") if "docs" not in path and "openapi" not in path]
    assert "/v1/admin/proposals" in paths

    for pattern, method in product(paths, ("GET", "POST")):
        answer = outsider.http.request(method, pattern.replace("{id}", str(theirs["capability"])), content=b"{}")
        assert answer.status_code < 500, pattern
        assert MARK not in answer.text, pattern
    assert [each["name"] for each in outsider.get("/v1/admin/services")["services"]] == ["van"]
    assert everything() == before
