import pytest

from registry.access.people import password_link, save_person
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.accounts import LOGIN, is_in, log_in, with_password
from tests.support.browser import PASSWORD

pytestmark = pytest.mark.usefixtures("store")


def test_deactivating_ends_sessions_and_links_and_reactivating_revives_neither():
    link = password_link(cast.HOST, with_password("bob", "auditor"))
    save_person(cast.HOST, "bob", active=False)
    save_person(cast.HOST, "bob", active=True)
    assert Visitor().get(link).status_code == 410

    busy, idle, other = log_in("bob"), log_in("bob"), Visitor("ann", "admin")
    save_person(cast.HOST, "bob", active=False)
    assert not is_in(busy) and not is_in(log_in("bob"))
    save_person(cast.HOST, "bob", active=True)

    assert not is_in(busy) and not is_in(idle)
    assert is_in(other) and is_in(log_in("bob", visitor=idle)) and is_in(Visitor("bob", "auditor"))


def test_a_new_password_link_ends_the_old_one_and_nothing_else():
    person = with_password("bob", "auditor")
    visitor = log_in("bob")
    person.refresh_from_db()
    old, new = (password_link(cast.HOST, person) for _ in range(2))
    save_person(cast.HOST, "bob", email="corrected@example.com")

    assert [Visitor().get(link).status_code for link in (old, new)] == [410, 200]
    assert is_in(visitor)


def test_changing_a_password_ends_the_other_sessions():
    with_password("bob", "auditor")
    here, there, new = log_in("bob"), log_in("bob"), "quince-ladder-77-oboe"
    here.submit("/admin/password_change/", old_password=PASSWORD, new_password1=new, new_password2=new)

    assert is_in(here) and not is_in(there) and is_in(log_in("bob", new))


@pytest.mark.parametrize(
    ("asked", "reached"),
    [("/admin/usage/", "/admin/usage/"), ("https://example.invalid/", "/admin/"), ("//example.invalid", "/admin/")],
)
def test_a_login_leads_only_to_our_own_pages(asked, reached):
    with_password("bob", "auditor")
    visitor = Visitor()
    form = visitor.open_form(LOGIN) | {"username": "bob", "password": PASSWORD}
    assert visitor.post(f"{LOGIN}?next={asked}", form).url == reached
