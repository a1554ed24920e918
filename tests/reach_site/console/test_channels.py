from datetime import timedelta

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from audit.models import Alert, ChannelLease, Delivery
from reach_base.pages import forms
from reach_base.pages.display import page_url
from registry import channels
from registry.models import Channel, Person
from tests.reach_site.console.visitor import errors, fields_in, url
from tests.support import cast
from tests.support.browser import log_in_as_new
from tests.support.http_service import Answer
from tests.support.receivers import PASSWORD, SECRET, TOKEN, channel, run_mail_server, run_vendors


@pytest.fixture
def vendors(store):
    with run_vendors() as service:
        yield service


def send_test(admin):
    return admin.submit(url(Channel.objects.get(), "test")).text


def test_an_admin_adds_edits_and_tests_a_channel_and_no_page_shows_its_secrets(admin, vendors):
    pages = [admin.submit(page_url(Channel, "add"), **channel(vendors, "feishu")).text]
    row = Channel.objects.get()
    pages += [admin.submit(url(row), description="Finance").text, send_test(admin)]
    assert (row.events, Channel.objects.get().description) == (["approvals"], "Finance")
    assert "accepted by the receiver" in pages[-1] and "Delivered" in pages[-1] and "Mail server" not in pages[-1]
    assert "Test from Agent-Reach" in vendors.requests[0].body.decode()
    pages += map(admin.read, (url(row, "history"), page_url(Delivery, "changelist"), url(Delivery.objects.get())))
    pages.append(admin.submit(url(row), url=f"ftp://{TOKEN}").text)
    assert not [page for page in pages if TOKEN in page or SECRET in page]


def test_a_test_reports_a_failure_inside_http_200_as_text(admin, vendors):
    vendors.on("POST", "*", Answer(json={"errcode": -1, "errmsg": "<b>busy</b>"}))
    cast.configure(channels=[channel(vendors, "wecom")])
    assert "failed. The receiver answered with error -1 (&lt;b&gt;busy" in send_test(admin)
    assert "&lt;b&gt;busy" in admin.read(page_url(Delivery, "changelist"), channel="wecom")
    assert (Delivery.objects.get().state, Alert.objects.count()) == ("failed", 0)


def test_a_test_respects_a_pause_and_says_so(admin, vendors, monkeypatch):
    monkeypatch.setattr(channels, "TEST_SECONDS", 0.2)
    cast.configure(channels=[channel(vendors, "slack")])
    ChannelLease.objects.create(channel="slack", free_at=timezone.now() + timedelta(minutes=1))
    assert "has not gone yet" in send_test(admin)
    assert not vendors.requests


def test_a_mail_test_goes_to_the_admin(admin):
    with run_mail_server() as server:
        admin.submit(page_url(Channel, "add"), **server.channel())
        assert "you have no email address" in send_test(admin)
        Person.objects.update(email="ann@example.com")
        assert "The test to ann@example.com was accepted" in send_test(admin)
    assert server.recipients == [["ann@example.com"]]


def test_another_mail_server_needs_the_password_again(admin, monkeypatch):
    monkeypatch.setenv("MAIL_PASSWORD", PASSWORD)
    login = {"host": "127.0.0.1", "username": "reach", "password_env": "MAIL_PASSWORD"}
    cast.configure(channels=[{"name": "mail", "type": "email", "from": "reach@example.com"} | login])
    path = url(Channel.objects.get())
    assert "Saved" in admin.submit(path, to="ops@example.com").text
    assert "Must be entered again" in errors(admin.submit(path, host="localhost"))["password"]
    admin.submit(path, host="localhost", password="another")
    assert channels.directory("mail")[1].password == "another"


def test_the_form_asks_for_what_a_webhook_needs_and_an_error_loses_no_secret(page, vendors):
    log_in_as_new(page, "ann", "admin")
    page.goto(page_url(Channel, "add"))
    page.locator("#id_name").fill("hook")
    page.locator("#id_type").select_option("email")
    page.get_by_label("Mail server").fill("left.behind.example")
    page.locator("#id_type").select_option("webhook")
    expect(page.get_by_label("Mail server")).to_be_hidden()
    expect(page.get_by_label("Signing secret")).to_have_attribute("required", "")

    page.get_by_label("Webhook URL").fill(channel(vendors, "webhook")["url"])
    page.get_by_label("Signing secret").fill(SECRET)
    page.get_by_label("Approvals: calls").uncheck()
    for _attempt in range(2):
        with page.expect_event("load"):
            page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Tick what this channel")).to_be_visible()
        assert SECRET not in page.content() and vendors.url not in page.content()

    page.get_by_role("checkbox", name="Alerts").check()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved channel hook")).to_be_visible()
    assert (channels.directory("hook")[1].secret, Channel.objects.get().events) == (SECRET, ["alerts"])


def test_a_channel_has_no_events_only_on_purpose_and_a_stored_secret_is_not_asked_for_again(admin, vendors):
    unsigned = channel(vendors, "webhook", secret="", events=[])
    assert errors(admin.submit(page_url(Channel, "add"), **unsigned)).keys() == {"secret", "events"}
    admin.submit(page_url(Channel, "add"), **channel(vendors, "webhook", events=["none"]))
    assert "Saved" in admin.submit(url(Channel.objects.get()), description="For one schedule").text
    assert Channel.objects.get().events == []


def test_a_kept_secret_fits_only_its_own_field_and_expires(admin, vendors, monkeypatch):
    path, entry = page_url(Channel, "add"), channel(vendors, "feishu")
    assert "-kept" not in admin.read(path, secret="from a link")
    refused = admin.submit(path, **entry | {"name": "bad name"})
    form = fields_in(refused.text) | {"name": "chat"}

    assert "Enter it again" in errors(admin.submit(path, form, **{"secret-kept": form["url-kept"]}))["secret"]
    monkeypatch.setattr(forms, "KEPT_SECONDS", 0)
    assert errors(admin.submit(path, form)).keys() == {"url", "secret"} and not Channel.objects.exists()
