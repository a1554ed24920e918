"""Every form is safe to submit twice and to reload."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction
from django.db.models import F

from reach_base.store import group_commit
from reach_base.store.write_watch import watching_writes
from reach_site.console import submissions
from reach_site.console.submissions import ANSWER_KEPT, SUBMISSION_KEPT, prune_submissions
from registry.access.people import save_person
from registry.accounts.models import Submission
from registry.admin import keys as key_pages
from registry.models import Agent, Capability, Key, Person
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.accounts import (
    CODE,
    TWO_STEP,
    WebClient,
    app_code,
    is_in,
    log_in,
    offered_key,
    text_of,
    with_password,
)
from tests.support.browser import PASSWORD

NEW_KEY = "/admin/registry/key/add/"


@pytest.fixture
def form(teams, admin):
    return admin.open_form(NEW_KEY) | {"holder": "agent:support"}


def same_browser(visitor):
    """With the cookies that it has now, as for a second click made before the first is answered."""
    twin = Visitor()
    twin.cookies = copy.deepcopy(visitor.cookies)
    return twin


def secret_in(response):
    return text_of(response.text, "shown-once")


def let_pass(period):
    Submission.objects.update(updated_at=F("updated_at") - period)


def test_a_reload_shows_the_same_key_and_opening_the_form_anew_makes_another(admin, form):
    first, again = (admin.post(NEW_KEY, form) for _ in range(2))
    assert secret_in(first) == secret_in(again) and Key.objects.count() == 1
    assert "no-store" in again["Cache-Control"]
    assert secret_in(first).encode() not in bytes(Submission.objects.get().answer)

    assert secret_in(admin.submit(NEW_KEY, holder="agent:support")) != secret_in(first)


def test_requests_at_once_wait_for_the_first_and_share_its_answer(admin, form):
    together = threading.Barrier(4)

    def send(visitor):
        together.wait()
        try:
            return secret_in(visitor.post(NEW_KEY, form))
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(send, [same_browser(admin) for _ in range(4)]))) == 1
    assert Key.objects.count() == 1


def test_requests_at_once_to_another_process_are_handled_once(gateway, admin, form):
    cookies = {name: cookie.value for name, cookie in admin.cookies.items()}

    def send(_):
        with WebClient(gateway.url, cookies=cookies) as client:
            return secret_in(client.post(NEW_KEY, data=form))

    with ThreadPoolExecutor(3) as threads:
        elsewhere = threads.map(send, range(3))
        assert len({secret_in(admin.post(NEW_KEY, form)), *elsewhere}) == 1
    assert Key.objects.count() == 1


def test_pasting_a_command_and_publishing_report_success_both_times(admin):
    def twice(path, **typed):
        form = admin.open_form(path) | typed
        first, again = (admin.post(path, form) for _ in range(2))
        assert first.status_code == again.status_code == 302 and first.url == again.url
        return again.url

    tool = twice("/admin/register/", name="find_order", command="curl https://crm.example.com/orders/1")
    twice(tool, description="Finds an order by its id.", do="publish")
    assert Capability.objects.get().state == "active"


def test_the_answer_is_soon_erased_and_a_late_reload_still_does_nothing(admin, form):
    admin.post(NEW_KEY, form)
    let_pass(ANSWER_KEPT)
    assert admin.post(NEW_KEY, form).status_code == 409
    prune_submissions()
    assert not Submission.objects.get().answer
    assert "can no longer be shown" in admin.post(NEW_KEY, form).text and Key.objects.count() == 1

    let_pass(SUBMISSION_KEPT)
    prune_submissions()
    assert not Submission.objects.exists()


def test_the_answer_goes_to_no_other_browser_and_to_no_ended_login(admin, form):
    admin.post(NEW_KEY, form)
    assert [other.post(NEW_KEY, form).status_code for other in (Visitor(), Visitor("ann", "admin"))] == [409, 409]
    save_person(cast.HOST, "ann", active=False)
    assert admin.post(NEW_KEY, form).status_code == 409


def test_a_first_try_that_never_finished_is_not_run_again(admin, form, monkeypatch):
    monkeypatch.setattr(submissions, "WAIT_SECONDS", 0)
    admin.post(NEW_KEY, form)
    Submission.objects.update(answer=None)
    assert "has not finished" in admin.post(NEW_KEY, form).text and Key.objects.count() == 1


def test_a_form_that_changed_nothing_can_be_sent_again(admin, form, monkeypatch):
    later = form | {"holder": "agent:later"}
    assert "Select a valid choice" in admin.post(NEW_KEY, later).text
    cast.configure(agents=[{"name": "later"}])
    admin.raise_request_exception = False
    with monkeypatch.context() as broken:
        broken.setattr(key_pages.keys, "create_key", lambda *_, **__: 1 / 0)
        assert admin.post(NEW_KEY, later).status_code == 500
    assert secret_in(admin.post(NEW_KEY, later))


def test_a_repeat_gets_the_new_login_whether_or_not_the_first_answer_arrived(store):
    with_password("bob", "auditor")
    bob = log_in("bob")
    key = offered_key(bob.read(TWO_STEP))
    form = bob.open_form(TWO_STEP) | {"code": app_code(key), "password": PASSWORD}
    early = same_browser(bob)
    codes = {secret_in(visitor.post(TWO_STEP, form)) for visitor in (bob, early, bob)}
    assert len(codes) == 1 and is_in(bob) and is_in(early)

    bob = log_in("bob")
    form, early = bob.open_form(CODE) | {"code": codes.pop().split()[0]}, same_browser(bob)
    assert [visitor.post(CODE, form).url for visitor in (bob, early, bob)] == ["/admin/"] * 3
    assert is_in(bob) and is_in(early)


def test_only_a_committed_write_counts_as_a_change(teams):
    def committed(work):
        with watching_writes() as writes:
            work()
        return writes.committed

    def write():
        Person.objects.update(email="")

    @transaction.atomic
    def dry_run():
        write()
        transaction.set_rollback(True)

    assert not committed(Agent.objects.count) and not committed(dry_run)
    assert committed(write) and committed(transaction.atomic(write)) and committed(lambda: group_commit.commit(write))
