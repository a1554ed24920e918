import json
import socket
import zlib
from urllib.parse import urlsplit

import pytest
from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone
from playwright.sync_api import expect

from reach_base.pages.display import tool_url
from reach_base.store.keyring import KEY_ID_BYTES
from reach_site.console.api_import.uploads import MAX_PER_PERSON, prune_uploads
from registry.models import Capability, HeldUpload, Proposal, Service
from tests.reach_site.console.conftest import NOWHERE
from tests.reach_site.console.visitor import Visitor, errors, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.graphql_shop import GraphqlShop
from tests.support.http_service import Answer, run_http_service
from tests.support.mcp_upstream import run_upstream
from tests.support.remote_calls import register, run_behind_http

IMPORT = "/admin/import/"


def description(paths=None, server=NOWHERE, bins="List bins.", zones="List zones.", limit="integer"):
    parameters = [{"name": "limit", "in": "query", "schema": {"type": limit}}]
    paths = paths or {
        "/bins": {"get": {"operationId": "list_bins", "summary": bins, "parameters": parameters}},
        "/zones": {"get": {"operationId": "list_zones", "summary": zones}},
        "/debug": {"trace": {}},
    }
    return {"openapi": "3.0.3", "info": {"title": "<i>Depot</i>"}, "servers": [{"url": server}], "paths": paths}


def upload(person, document=None, **fields):
    file = SimpleUploadedFile("depot.JSON", json.dumps(document or description()).encode())
    return person.submit(IMPORT, file=file, **fields)


def place(response):
    return response.request["PATH_INFO"]


def drafts():
    return list(Capability.objects.filter(state="draft").values_list("name", flat=True))


def test_the_preview_says_how_a_list_seems_to_be_paged(admin):
    parameters = [{"name": name, "in": "query"} for name in ("offset", "limit")]
    preview = upload(admin, description({"/bins": {"get": {"parameters": parameters}}}), name="depot")
    assert "Its pages are followed by offset (offset), up to 10 in a call" in preview.text


def test_only_the_ticked_operations_become_drafts(admin):
    preview = upload(admin, name="depot")
    assert "TRACE /debug</code>: it " in preview.text and "<i>Depot" not in preview.text
    assert "Tick at least one" in admin.send(place(preview), chosen="").text
    assert admin.send(place(preview), chosen="0 2").status_code == 400
    assert not Service.objects.exists()
    done = admin.send(place(preview), chosen="1")
    assert drafts() == ["list_zones"] and tool_url("list_zones") in done.text
    assert not HeldUpload.objects.exists()
    assert "already used" in admin.send(place(preview), chosen="0").text


def test_importing_again_shows_the_changes_and_the_edits_that_are_kept(admin):
    admin.send(place(upload(admin, name="depot")), chosen="0 1")
    for row in Capability.objects.all():
        admin.submit(url(row), description=f"My {row}")
    preview = upload(admin, description(zones="All zones.", limit="string"), service="depot")
    assert "<code>limit</code> › Type: <del>Whole number</del> → <ins>Text</ins>" in preview.text
    assert "Description is kept: My list_bins" in preview.text
    assert "your edit My list_zones is kept; the description now has All zones." in preview.text
    admin.send(place(preview), chosen="0 1")
    bins = Capability.objects.get(name="list_bins")
    assert (bins.description, bins.input_schema["properties"]["limit"]["type"]) == ("My list_bins", "string")


def test_a_mistake_in_the_form_does_not_lose_the_file(admin):
    refused = upload(admin, description(server="/api/v2"), name="depot")
    assert list(errors(refused)) == ["base_url"] and "depot.JSON is kept" in refused.text
    kept = refused.context_data["form"]["kept"].value()
    assert "Choose a file" in Visitor("bob", "admin").submit(IMPORT, kept=kept, name="depot").text
    assert "expired" in admin.read(f"{IMPORT}{kept}/")
    assert f"{NOWHERE}/api/v2" in admin.submit(IMPORT, kept=kept, name="depot", base_url=NOWHERE).text
    assert "is not an API description" in upload(admin, {"a": 1}, name="depot").text
    assert list(errors(upload(admin, name="no spaces"))) == ["name"]


def test_an_owners_new_service_and_its_drafts_wait_for_an_admin(owner):
    done = owner.send(place(upload(owner, name="depot")), chosen="0")
    assert sorted(Proposal.objects.values_list("name", flat=True)) == ["depot", "list_bins"]
    assert "not yet sent" in done.text and tool_url("list_bins") in done.text
    assert drafts() == [] and not Service.objects.filter(name="depot").exists()


def test_an_owner_cannot_import_for_another_team(owner):
    assert "vault" not in owner.read(IMPORT)
    assert list(errors(upload(owner, service="vault"))) == ["service"]
    assert list(errors(upload(owner, name="vault"))) == ["name"]
    assert list(errors(upload(owner, name="depot", team="vault-team"))) == ["team"]
    preview = place(upload(owner, service="shop"))
    cast.configure(services=[cast.http_service("shop", NOWHERE, team="vault-team")])
    assert "list_bins" not in owner.read(preview) + owner.send(preview, chosen="0").text
    assert not Proposal.objects.exists()


def test_with_no_file_or_url_the_service_is_asked(admin):
    with run_behind_http(GraphqlShop()) as shop:
        assert "Choose a file" in admin.submit(IMPORT, name="erp", **shop.config).text
        assert "with its credential first" in admin.submit(IMPORT, name="erp", adapter="graphql", **shop.config).text
        register("graphql", shop.config)
        preview = admin.submit(IMPORT, service="erp")
    assert "<code>mutation refund</code>" in preview.text
    admin.send(place(preview), chosen="0")
    assert drafts() == ["order"]


def test_an_owner_has_only_an_accepted_address_fetched(owner):
    with run_http_service() as depot:
        depot.on("GET", "/api.json", Answer(json=description(server=depot.url)))
        refused = owner.submit(IMPORT, url=f"{depot.url}/api.json", name="depot")
        assert "accepted" in errors(refused)["url"] and depot.requests == []
        cast.configure(services=[cast.http_service("depot", depot.url, team="care")])
        assert "list_bins" in owner.submit(IMPORT, url=f"{depot.url}/api.json", service="depot").text


@pytest.mark.parametrize("roles", [["auditor"], ["approver"], ["owner"], []])
def test_nobody_but_admins_and_a_teams_owners_may_import(admin, roles):
    preview, person = place(upload(admin, name="depot")), Visitor("sam", *roles)
    for path in (IMPORT, preview):
        assert (person.get(path).status_code, person.send(path, chosen="0").status_code) == (403, 403)


def test_a_preview_is_encrypted_private_and_short_lived(admin):
    preview, bob = place(upload(admin, name="depot")), Visitor("bob", "admin")
    row = HeldUpload.objects.get()
    assert b"list_bins" not in bytes(row.sealed)
    with pytest.raises(zlib.error):
        zlib.decompress(bytes(row.sealed)[KEY_ID_BYTES:])
    assert "expired" in bob.send(preview, chosen="0").text
    HeldUpload.objects.update(person=cast.person("bob", "admin"))
    assert "expired" in bob.send(preview, chosen="0").text
    HeldUpload.objects.update(person=row.person, expires_at=timezone.now())
    assert "expired" in admin.send(preview, chosen="0").text and drafts() == []
    prune_uploads()
    assert not HeldUpload.objects.exists()
    for _ in range(MAX_PER_PERSON + 1):
        preview = place(upload(admin, name="depot"))
    admin.send(preview, discard="")
    assert HeldUpload.objects.count() == MAX_PER_PERSON - 1


def announce(gateway, person, path, size):
    """The head of the answer to a request whose body never comes."""
    cookies = "; ".join(f"{name}={cookie.value}" for name, cookie in person.cookies.items())
    with socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port), timeout=30) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nCookie: {cookies}\r\nContent-Length: {size}\r\n\r\n"
        connection.sendall(head.encode())
        return connection.recv(65536).decode().partition("\r\n\r\n")[0]


def test_a_large_body_is_refused_unread_unless_it_is_an_import_within_the_limit(gateway, admin):
    limit = settings.REACH_MAX_FILE_BYTES
    assert "/admin/login/" in announce(gateway, Visitor(), IMPORT, limit)
    assert " 403 " in announce(gateway, Visitor("al", "auditor"), IMPORT, limit)
    assert " 413 " in announce(gateway, admin, "/admin/registry/agent/add/", limit)
    assert f"{IMPORT}?too_large" in announce(gateway, admin, IMPORT, 2 * limit)
    assert "larger than the limit of 32.0" in admin.read(IMPORT, too_large="")


def test_a_large_file_is_filtered_and_ticked_in_a_browser(page, tmp_path):
    paths = {f"/things/t{number}": {"get": {"summary": "A thing."}} for number in range(1122)}
    file = tmp_path / "depot.json"
    file.write_text(json.dumps(description(paths | description()["paths"]) | {"x-padding": "x" * 4_000_000}))
    log_in_as_new(page, "ann", "admin")
    page.goto(IMPORT)
    page.locator("#id_file").set_input_files(file)
    page.locator("#id_name").fill("depot")
    page.get_by_role("button", name="Preview").click(timeout=60_000)
    page.locator("#tick-shown").check()
    expect(page.locator("#ticked-count")).to_have_text("1124")
    assert page.evaluate("[...new FormData(document.forms.choice)].length") == 2
    page.locator("#filter").fill("THING get")
    page.locator("#tick-shown").uncheck()
    page.locator("#choice button").first.click()
    expect(page.get_by_text("Imported 2 capabilities")).to_be_visible(timeout=15_000)
    assert drafts() == ["list_bins", "list_zones"]


def test_one_tick_accepts_the_tools_that_a_server_calls_read_only(page):
    log_in_as_new(page, "ann", "admin")
    with run_upstream() as upstream:
        upstream.tools = [{"name": name, "annotations": {"readOnlyHint": True}} for name in ("look", "peek", "spy")]
        upstream.tools.append({"name": "pay"})
        page.goto(IMPORT)
        page.locator("#id_name").fill("tools")
        page.locator("#id_base_url").fill(f"{upstream.url}?project=p1")
        page.locator("#id_adapter").select_option("mcp")
        page.get_by_role("button", name="Preview").click()
        page.get_by_label("Import as reads the 3 tools that the server calls read-only").check()
    look = page.locator(".reach-operation", has_text="look")
    expect(look.get_by_text("Read", exact=True)).to_be_visible()
    expect(look.get_by_text("Write", exact=True)).to_be_hidden()
    page.get_by_label("tool spy").uncheck()
    page.get_by_label("tool pay").check()
    page.locator("#choice button").first.click()
    expect(page.get_by_text("Imported 3 capabilities")).to_be_visible(timeout=15_000)
    imported = Capability.objects.filter(state="draft").values_list("name", "action")
    assert dict(imported) == {"look": "read", "peek": "read", "pay": "write"}
