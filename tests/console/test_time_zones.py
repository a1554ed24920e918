"""Every page is in its viewer's time zone, and nothing else is."""

from django.utils import timezone

from registry.models import Person
from registry.people import password_link
from tests.console.visitor import Visitor
from tests.support import cast
from tests.support.browser import PASSWORD, log_in, open_page

ZONE_PAGE = "/admin/time-zone/"


def zone_of(name):
    return Person.objects.get(username=name).time_zone


def test_the_first_page_is_in_the_browsers_zone_and_a_chosen_zone_stays(browser, gateway, store):
    link = password_link(cast.HOST, cast.person("mei", "auditor"))
    with open_page(browser, gateway.url, timezone_id="Asia/Shanghai") as page:
        page.goto(link[link.index("/admin/") :])
        for box in page.locator("[type=password]").all():
            box.fill(PASSWORD)
        page.keyboard.press("Enter")
        page.wait_for_url("**/admin/login/")
        homes = []
        page.on("response", lambda response: response.url.endswith("/admin/") and homes.append(response))
        log_in(page, "mei")
        assert "Times are in Asia/Shanghai (UTC+08:00)" in homes[0].text()

        page.goto("/admin/usage/")
        page.get_by_role("link", name="Change time zone").click()
        page.get_by_label("Time zone").select_option("Asia/Kathmandu")
        page.get_by_role("button", name="Save").click()
        page.wait_for_url("**/admin/usage/")
        assert "Asia/Kathmandu (UTC+05:45)" in page.inner_text("#time-zone")

        page.get_by_role("link", name="Change time zone").click()
        page.get_by_role("button", name="Use this browser's: Asia/Shanghai").click()
        page.wait_for_url("**/admin/usage/")
        assert zone_of("mei") == "Asia/Shanghai"

        # As after single sign-on that began at the provider: logged in, without having seen the login page.
        page.context.clear_cookies()
        session = Visitor("ola", "auditor").cookies["reach_session"]
        page.context.add_cookies([{"name": session.key, "value": session.value, "url": gateway.url}])
        page.goto("/admin/", wait_until="commit")
        page.get_by_text("Times are in Asia/Shanghai").wait_for()


def test_a_zone_that_does_not_exist_is_never_used(admin):
    for name in ("Etc/Unknown", "../../etc/passwd", "localtime", ""):
        admin.cookies["reach_time_zone"] = name
        assert "Times are in UTC." in admin.read("/admin/")
        assert "errorlist" in admin.submit(ZONE_PAGE, time_zone=name).text
    assert zone_of("ann") == ""
    Person.objects.update(time_zone="Europe/Atlantis")
    assert "Times are in UTC." in admin.read("/admin/")


def test_a_zone_is_one_persons_and_ends_with_the_request(admin):
    other = Visitor("aud", "auditor")
    assert "Times are in Asia/Kolkata (UTC+05:30)" in admin.submit(ZONE_PAGE, time_zone="Asia/Kolkata").text
    assert "Times are in Asia/Kolkata" in admin.read("/admin/registry/agent/")
    assert timezone.get_current_timezone_name() == "UTC"
    assert "Times are in UTC." in other.read("/admin/")
