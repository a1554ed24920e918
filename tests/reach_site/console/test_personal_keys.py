import pytest

from registry.access.keys import create_personal_key
from registry.models import Key, Person
from tests.reach_site.console.test_people_and_keys import shown_once
from tests.reach_site.console.visitor import Visitor, url
from tests.support import cast
from tests.support.api import Api
from tests.support.browser import log_in_as_new

PAGE = "/admin/personal-keys/"


@pytest.fixture
def bob(shop):
    """He has no role at all."""
    visitor = Visitor("bob")
    cast.configure(
        end_users=[{"user_id": "emp:42", "person": "bob"}], agents=[{"name": "support", "personal_keys": ["*"]}]
    )
    return visitor


def test_a_person_makes_a_key_uses_it_and_revokes_it(bob, page, gateway):
    log_in_as_new(page, "bob")
    page.goto(page.locator("a", has_text="Personal keys").get_attribute("href"))
    page.get_by_label("Name").fill("<b>Laptop</b>")
    page.get_by_role("button", name="Create key").click()
    laptop = Api(gateway.url, page.locator("#shown-once").inner_text())
    assert f"{gateway.url}/mcp" in page.locator("#connect").inner_text()
    assert laptop.tool_names() == ["query_order", "refund_order"]
    page.get_by_role("link", name="Done").click()
    page.get_by_role("row", name="<b>Laptop</b>").get_by_role("button", name="Revoke").click()
    page.get_by_text("The key is revoked").wait_for()
    assert laptop.get("/v1/tools").http == 401


def test_the_key_is_kept_nowhere_and_a_bad_form_makes_none(bob):
    assert "between 1 and 365" in bob.submit(PAGE, days=0).text
    assert "Select a valid choice" in bob.submit(PAGE, agent="stranger:emp:42").text
    assert not Key.objects.exists()
    assert shown_once(bob, bob.submit(PAGE)) not in bob.read(PAGE)


def test_only_its_person_or_an_admin_sees_and_revokes_a_key(bob, admin):
    create_personal_key(cast.HOST, Person.objects.get(username="bob"), "support")
    key, eve = Key.objects.get(), Visitor("eve", "owner")
    assert "No agent is open to you" in eve.read(PAGE) and key.prefix not in eve.read(PAGE)
    assert eve.send(PAGE, revoke=key.pk).status_code == bob.send(PAGE, revoke="x").status_code == 404
    cast.configure(agents=[{"name": "support"}])
    assert "Suspended" in bob.read(PAGE)
    assert "agent support, for bob alone" in admin.read(url(key))
    assert "The key is revoked" in admin.submit(url(key, "revoke")).text
