import re
from datetime import timedelta

import pytest
from django.db import transaction
from django.test import override_settings
from django.utils import timezone
from playwright.sync_api import expect

from audit.history import logins
from audit.history.floods import Floods
from audit.history.verification import continue_requested_check, request_check, verify
from audit.models import Entry, RequestedCheck
from reach_base.pages.display import badge
from routing.calls.models import Call
from tests.reach_site.console.visitor import Visitor, errors, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.history import days_later, finish_requested_check, stored_in_clear, tamper, write
from tests.support.http_service import Answer

INTEGRITY, PAYLOAD, ERASE = "/admin/integrity/", "/admin/integrity/payload/", "/admin/integrity/erase/"
PASSWORD = "plum-anchor-42-violin"


def is_green(text):
    return badge("valid", "No fault found") in text


@pytest.fixture
def paid(support, shop):
    shop.on("POST", "/refunds", Answer(json={"mail": "ann@example.com"}))
    params = {"order_id": "<script>x</script> 13800138000", "amount": 1}
    return support.call("refund_order", params, context={"user_id": "u-1"})["task_id"]


@pytest.fixture
def floods(store, monkeypatch):
    monkeypatch.setattr(logins, "floods", Floods())
    return logins.floods


def test_an_earlier_check_is_dated_and_never_green(admin):
    assert "Not checked yet" in admin.read(INTEGRITY)
    write(3)
    verify()
    assert "No fault found" in (text := admin.read(INTEGRITY)) and "may not show" in text and not is_green(text)

    admin.submit(INTEGRITY)
    finish_requested_check()

    assert is_green(admin.read(INTEGRITY))
    with days_later(2):
        text = Visitor("aud", "auditor").read(INTEGRITY)
    assert "2\xa0days ago" in text and not is_green(text)


def test_every_fault_is_listed_a_page_at_a_time(admin):
    write(60)
    tamper("UPDATE audit_entry SET agent = 'other' WHERE agent = 'support'")
    verify()

    pages = [admin.read(INTEGRITY, page=number) for number in (1, 2)]

    assert "60 faults" in pages[0] and [text.count("Open the entry") for text in pages] == [50, 10]


def test_check_now_shows_progress_and_then_every_fault_with_its_entry(page):
    log_in_as_new(page, "aud", "auditor")
    write(10)
    verify()
    altered, after_gap = (Entry.objects.filter(kind="call").order_by("position")[index] for index in (2, 7))
    tamper(
        f"UPDATE audit_entry SET agent = 'other' WHERE id = {altered.pk}",
        f"DELETE FROM audit_entry WHERE position = {after_gap.position - 1}",
    )
    # As a process that died in its turn left it.
    now = timezone.now()
    RequestedCheck.objects.create(
        requested_by="ann", requested_at=now, reached=2, last=after_gap.position, held_until=now + timedelta(1)
    )
    page.goto(INTEGRITY)

    page.get_by_role("button", name="Check now").click()

    expect(page.get_by_text("A check is already under way.")).to_be_visible()
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "2")
    RequestedCheck.objects.update(held_until=now)
    expect(page.locator("#integrity-news")).to_have_text("Does not verify", timeout=15_000)
    faults = page.locator("#faults p")
    expect(faults).to_have_text([re.compile("was altered or forged"), re.compile("is missing")])
    assert [each.get_attribute("href") for each in faults.get_by_role("link").all()] == [url(altered), url(after_gap)]
    faults.get_by_role("link").first.click()
    page.wait_for_url(f"**{url(altered)}")


def test_a_double_click_starts_one_check_which_ends_green(page):
    log_in_as_new(page, "aud", "auditor")
    write(3)
    page.goto(INTEGRITY)

    page.get_by_role("button", name="Check now").dblclick()

    expect(page.get_by_text("Checked just now.")).to_be_visible(timeout=15_000)
    expect(page.get_by_text("already under way")).to_have_count(0)
    assert RequestedCheck.objects.get().requested_by == "aud"


def test_unreadable_checkpoints_leave_the_check_unfinished_and_not_green(admin, tmp_path):
    verify()
    with override_settings(REACH_CHECKPOINT_FILE=tmp_path), transaction.atomic():
        # In one transaction, so that a server, which has no such file, cannot take the turn.
        request_check("ann")
        continue_requested_check()

    assert "checkpoints cannot be read" in (text := admin.read(INTEGRITY)) and not is_green(text)


def test_an_auditor_opens_a_payload_by_post_and_that_is_recorded(paid):
    auditor = Visitor("aud", "auditor")
    assert "13800138000" not in auditor.read(PAYLOAD, task_id=paid)
    assert not Entry.objects.filter(kind="payload").exists()

    page = auditor.submit(f"{PAYLOAD}?task_id={paid}", reason="A complaint")

    assert "&lt;script&gt;x&lt;/script&gt; 13800138000" in page.text and "ann@example.com" in page.text
    assert "no-store" in page["Cache-Control"]
    entry = Entry.objects.get(kind="payload")
    assert (entry.actor, entry.task_id, entry.summary) == ("aud", paid, {"note": "A complaint"})


def test_a_result_that_was_cut_is_opened_whole(paid, admin):
    call = Call.objects.get()
    Call.objects.update(encrypted_full_result=call.encrypt("full result", {"result": "every last row"}))

    assert "every last row" in admin.submit(PAYLOAD, task_id=paid).text


def test_a_missing_or_damaged_payload_gives_a_message(paid, admin):
    assert "No such call" in errors(admin.submit(PAYLOAD, task_id="abc"))["task_id"]
    Call.objects.update(user="u-2")
    assert "altered" in errors(admin.submit(PAYLOAD, task_id=paid))["task_id"]


@pytest.mark.parametrize(
    ("role", "paths"),
    [("owner", [INTEGRITY, PAYLOAD, ERASE]), ("approver", [INTEGRITY, PAYLOAD, ERASE]), ("auditor", [ERASE])],
)
def test_other_roles_are_refused(paid, role, paths):
    visitor = Visitor("olga", role)

    for path in paths:
        posted = visitor.send(path, task_id=paid, user_id="u-1", again="u-1")
        assert (visitor.get(path).status_code, posted.status_code) == (403, 403)
    assert Call.objects.exists() and not Entry.objects.filter(kind__in=["payload", "erasure"]).exists()
    assert not RequestedCheck.objects.exists()


def test_an_admin_erases_a_user_after_typing_the_id_twice(paid, admin):
    assert "again" in errors(admin.submit(ERASE, user_id="u-1", again="u-2")) and Call.objects.exists()

    assert "The erasure is done" in admin.submit(ERASE, user_id="u-1", again="u-1").text
    assert not Call.objects.exists() and Entry.objects.get(kind="erasure").actor == "ann"


def test_logins_logouts_and_password_changes_are_recorded_without_passwords(floods):
    ann, visitor, new = cast.person("ann", "admin"), Visitor(), "a-newer-Passw0rd"
    ann.set_password(PASSWORD)
    ann.save()
    before = Entry.objects.count()

    for name, password in [(PASSWORD, "ann"), ("ann", "wrong"), ("ann", PASSWORD)]:
        visitor.submit("/admin/login/", username=name, password=password)
    visitor.submit("/admin/password_change/", old_password=PASSWORD, new_password1=new, new_password2=new)
    visitor.send("/admin/logout/")

    assert list(Entry.objects.order_by("pk").values_list("kind", "actor", "status"))[before:] == [
        *[("login", "", "failed"), ("login", "ann", "failed"), ("login", "ann", "success")],
        *[("change", "ann", "changed"), ("login", "ann", "logged_out")],
    ]
    assert PASSWORD not in stored_in_clear() and new not in stored_in_clear()


def test_a_flood_of_failed_logins_is_counted(floods):
    quick = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    with override_settings(PASSWORD_HASHERS=quick, REACH_REFUSALS_PER_MINUTE=2):
        for number in range(5):
            Visitor().submit("/admin/login/", username=f"guess-{number}", password="x")
    floods.flush()

    assert (Entry.objects.filter(kind="login").count(), Entry.objects.get(kind="flood").detail["count"]) == (2, 3)
