import pytest
from django.test import override_settings

from audit import logins
from audit.floods import Floods
from audit.models import Entry
from audit.verification import verify
from routing.calls.models import Call
from tests.console.visitor import Visitor, errors
from tests.support import cast
from tests.support.history import stored_in_clear, tamper, write
from tests.support.http_service import Answer

INTEGRITY, PAYLOAD, ERASE = "/admin/integrity/", "/admin/integrity/payload/", "/admin/integrity/erase/"
PASSWORD = "plum-anchor-42-violin"


@pytest.fixture
def paid(support, shop):
    shop.on("POST", "/refunds", Answer(json={"mail": "ann@example.com"}))
    params = {"order_id": "<script>x</script> 13800138000", "amount": 1}
    return support.call("refund_order", params, context={"user_id": "u-1"})["task_id"]


@pytest.fixture
def floods(store, monkeypatch):
    monkeypatch.setattr(logins, "floods", Floods())
    return logins.floods


def test_the_page_shows_what_verification_found(admin):
    assert "Not checked yet" in admin.read(INTEGRITY)
    write(3)
    verify()
    assert "No fault found" in admin.read(INTEGRITY)
    tamper("DELETE FROM audit_entry WHERE position = 2")
    verify()
    assert "Entry 2 is missing" in admin.read(INTEGRITY)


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
    Call.objects.update(sealed_full_result=call.seal("full result", {"result": "every last row"}))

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
