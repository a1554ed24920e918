"""Secrets that are replaced, that follow a file, and that expire."""

import itertools
import os
import threading
from datetime import timedelta

import pytest
from django.utils import timezone

from audit.admin.alerts import acknowledge
from audit.alerts import raise_missing
from audit.models import Alert
from reach_base.deadline import Deadline
from reach_base.encryption import DecryptionFailed
from reach_base.problems import InvalidInput
from registry.adapters.errors import NoLogin
from registry.alerts import EXPIRY
from registry.credentials import source
from registry.credentials.secrets import read_secret
from registry.credentials.tokens import RecentSecrets
from registry.models import Credential
from registry.roles import Author
from registry.snapshot import current_snapshot
from tests.support import cast
from tests.support.cast import ORDER, REFUND, SHOP_SECRET
from tests.support.http_service import Answer
from tests.support.programs import wait_until


def following(path, **changes):
    return {name: value for name, value in cast.shop_key(secret_file=str(path), **changes).items() if name != "secret"}


def mount(folder, secret):
    """As Kubernetes does: a new folder, and one symlink swapped."""
    (folder / secret).mkdir()
    (folder / secret / "key").write_text(f"{secret}\n")
    (folder / "next").symlink_to(secret)
    (folder / "next").replace(folder / "..data")


@pytest.fixture
def mounted(shop, tmp_path):
    mount(tmp_path, "mounted-secret-0")
    (tmp_path / "key").symlink_to("..data/key")
    cast.configure(credentials=[following(tmp_path / "key")])
    return tmp_path / "key"


@pytest.mark.parametrize("through_a_file", [False, True])
def test_a_secret_is_replaced_under_load_with_no_failed_call(support, shop, mounted, in_parallel, through_a_file):
    accepted, done, amounts = {"mounted-secret-0"}, threading.Event(), itertools.count()
    shop.on("*", "*", lambda request: Answer(status=200 if request.headers["X-API-Key"] in accepted else 401))

    def keep_calling():
        statuses = set()
        while not done.is_set():
            statuses.add(support.call("refund_order", REFUND | {"amount": next(amounts)})["status"])
        return statuses

    callers = [in_parallel.submit(keep_calling) for _ in range(6)]
    try:
        for secret in ("next-secret-1", "next-secret-2", "next-secret-3"):
            goal = len(shop.requests) + 24
            wait_until(lambda goal=goal: len(shop.requests) > goal)
            accepted.add(secret)
            if through_a_file:
                mount(mounted.parent, secret)
            else:
                cast.configure(credentials=[cast.shop_key(secret=secret)])
            accepted.intersection_update([secret])
        wait_until(lambda: shop.requests[-1].headers["X-API-Key"] == secret)
    finally:
        done.set()
    assert [caller.result() for caller in callers] == [{"success"}] * 6


def test_a_secret_that_was_just_replaced_is_still_masked(support, shop, held):
    shop.on("*", "*", lambda request: held(request) and Answer(json=[SHOP_SECRET]))
    in_flight = support.call("query_order", ORDER, background=True)
    held.wait_for()
    cast.configure(credentials=[cast.shop_key(secret="its-replacement")])
    held.release()
    assert support.finished(in_flight)["result"] == support.call("query_order", ORDER)["result"] == ["[redacted]"]


def test_a_secret_in_use_is_not_pushed_out_of_the_masks_by_newer_ones():
    recent = RecentSecrets()
    for number in range(20):
        recent.remember(["long-lived-secret"])
        recent.remember([f"token-{number}-value"])
        assert recent.scrub("long-lived-secret") == "[redacted]"


def test_a_file_is_followed_and_its_secrets_are_masked(support, shop, mounted):
    shop.on("*", "*", lambda request: Answer(json=["mounted-secret-0", request.headers["X-API-Key"]]))

    def sent():
        assert support.call("query_order", ORDER)["result"] == ["[redacted]"] * 2
        return shop.requests[-1].headers["X-API-Key"]

    assert sent() == "mounted-secret-0"
    mount(mounted.parent, "mounted-secret-1")
    wait_until(lambda: sent() == "mounted-secret-1")


def test_a_file_that_is_briefly_away_is_bridged_and_one_that_stays_away_is_named(mounted, monkeypatch):
    logins = current_snapshot().services["shop"].credentials[0].source
    for take_away in (lambda: mounted.write_text(""), mounted.unlink):
        take_away()
        assert logins.configured(fresh=True).secret == "mounted-secret-0"
    monkeypatch.setattr(source, "GRACE_SECONDS", 0)
    monkeypatch.setattr(source, "FILE_WAIT_SECONDS", 0)
    with pytest.raises(NoLogin, match="secret_file of credential shop-key does not exist"):
        logins.obtain(Deadline.after(5))
    mounted.write_text("back-again")
    assert logins.configured(fresh=True).secret == "back-again"


def test_only_the_host_names_a_file_and_an_admin_cannot_send_it_elsewhere(support, shop, mounted):
    admin = Author.of(cast.person("ada", "admin"))
    with pytest.raises(InvalidInput, match="only `reach apply`"):
        cast.configure(admin, credentials=[following(mounted.parent / "..data/key")])
    moved = cast.http_service("shop", f"{shop.url}/elsewhere")
    cast.configure(admin, services=[moved], credentials=[following(mounted, description="Edited")])
    assert (support.call("query_order", ORDER)["error"]["code"], shop.requests) == ("no_credential", [])
    cast.configure(services=[moved], credentials=[following(mounted)])
    assert support.call("query_order", ORDER)["status"] == "success"


def test_a_path_changed_in_the_database_is_not_followed(mounted):
    Credential.objects.update(secret_file=str(mounted.parent / "other"))
    with pytest.raises(DecryptionFailed):
        read_secret(Credential.objects.get())


def test_a_file_that_cannot_serve_is_refused_when_applied(shop, tmp_path):
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    for path, message in [("key", "absolute"), (tmp_path / "empty", "is empty"), (tmp_path / "pipe", "regular file")]:
        with pytest.raises(InvalidInput, match=f"secret_file: .*{message}"):
            cast.configure(credentials=[following(path)])


def test_an_expiry_raises_one_alert_ahead_and_one_when_past(shop):
    for days in (15, 13, 13, -1, -1):
        expiry = timezone.now() + timedelta(days=days)
        cast.configure(credentials=[cast.shop_key(expires_at=f"{expiry:%Y-%m-%d}T{expiry:%H}:00:00Z")])
        raise_missing(EXPIRY)
        acknowledge(Alert.objects.all(), "ada")
    assert [alert.kind for alert in Alert.objects.order_by("pk")] == ["credential_expiring", "credential_expired"]


def test_an_expiry_must_be_a_date(shop):
    cast.configure(credentials=[cast.shop_key(expires_at="2130-06-30")])
    assert not cast.configure(credentials=[cast.shop_key(expires_at="2130-06-30")]).changes
    with pytest.raises(InvalidInput, match="expires_at: must be a date"):
        cast.configure(credentials=[cast.shop_key(expires_at="next June")])
