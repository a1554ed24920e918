from contextlib import closing
from dataclasses import replace

import pytest

from reach_base.deadline import Deadline
from reach_base.problems import InvalidInput
from registry.adapters.base import Login
from registry.adapters.errors import AuthenticationRefused, BusinessRefusal, NoAnswer, NoLogin, Throttled
from registry.adapters.notify import ADAPTER
from tests.support import cast, receivers
from tests.support.adapter_checks import service_problems
from tests.support.certificates import Authority
from tests.support.contract import Contract
from tests.support.contract_calls import Driver
from tests.support.fronts import Front, run_front
from tests.support.gate_calls import calling, example_of
from tests.support.http_service import HANG, RESET, Answer, run_http_service
from tests.support.programs import free_port
from tests.support.subjects import Case, Subject

HELLO = Case({"title": "Order {order}", "text": "{text}"}, {"order": "A1", "text": "Late.\nCall them.", "days": 3})
LETTER = replace(HELLO, endpoint=HELLO.endpoint | {"to": "ann@example.com"})


def bot(url, kind="slack", **changes):
    signing = {"type": "signed_url", "private_key": receivers.SECRET} if kind in receivers.SIGNED else {"type": "url"}
    credential = {"secret": url + receivers.PATHS[kind]} | signing | changes
    return Subject({"type": kind, "url": url}, HELLO, credential)


def mailer(port, **config):
    return Subject({"type": "email", "url": f"smtp://127.0.0.1:{port}", "from": "reach@example.com"} | config, LETTER)


@pytest.fixture(scope="module")
def vendors():
    with receivers.run_vendors() as service:
        yield service


@pytest.fixture(scope="module")
def mail():
    with receivers.run_mail_server() as server:
        yield server


def scripted(request):
    answers = {"closed": Answer(status=410), "slow": HANG, "dropped": RESET}
    return (
        answers.get(request.json()["title"], Answer(status=204))
        if receivers.TOKEN in request.path
        else Answer(status=401)
    )


class TestContract(Contract):
    adapter = "notify"
    inapplicable = {
        "reply_cap": "Nothing of a receiver's answer is returned.",
        "echoed_secret": "The senders mask a receiver's words before the adapter sees them.",
    }

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls):
        with run_http_service() as service:
            service.on("POST", "/webhook/*", scripted)
            hook = bot(service.url, "webhook")
            echo = Case({"title": "Echo"}, pick=lambda _: service.requests[-1].json()["data"]["value"])
            yield replace(
                hook,
                wrong_credential=hook.credential | {"secret": f"{service.url}/webhook/wr0ng-1a2b3c4d"},
                received=lambda: len(service.requests),
                down=hook.config | {"proxy": f"http://127.0.0.1:{free_port()}"},
                success=replace(HELLO, pick=lambda result: result["sent"], expect=True),
                bad_parameter=Case({"title": "{order}"}, {"order": ["A1"]}),
                refusal=Case({"title": "closed"}, expect="410"),
                slow=Case({"title": "slow"}),
                dropped=Case({"title": "dropped"}),
                text=echo,
                numbers=echo,
            )


@pytest.mark.parametrize("kind", receivers.PATHS)
def test_each_kind_of_receiver_accepts_the_message(vendors, kind):
    assert Driver(ADAPTER, bot(vendors.url, kind)).reply(HELLO).value["sent"]

    assert all(words in vendors.requests[-1].body.decode() for words in ("Order A1", "Call them.", "days"))


def test_a_message_that_would_be_cut_is_not_sent(vendors):
    before, driver = len(vendors.requests), Driver(ADAPTER, bot(vendors.url, "wecom"))

    for params in ({"order": "x" * 400, "text": ""}, {"order": "A1", "text": "line\n" * 500}):
        assert driver.error(replace(HELLO, params=params)).code == "message_too_long"
    assert len(vendors.requests) == before


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Answer(json={"errcode": 93000, "errmsg": f"bad key {receivers.TOKEN}"}), AuthenticationRefused),
        (Answer(json={"errcode": 40058}), BusinessRefusal),
        (Answer(json={"errcode": 45009}), Throttled),
        (Answer(json={"errcode": -1}), NoAnswer),
        (Answer(status=429), Throttled),
        (Answer(status=502), NoAnswer),
        (Answer(body="<html>"), NoAnswer),
    ],
)
def test_an_answer_says_whether_the_message_may_have_been_delivered(answer, kind):
    with run_http_service() as service:
        service.on("POST", "/wecom/*", answer)
        error = Driver(ADAPTER, bot(service.url, "wecom")).error(HELLO)

    assert type(error) is kind and receivers.TOKEN not in error.message
    assert len(service.requests) == 1


def test_a_bot_url_at_another_server_is_never_posted_to(vendors):
    before, subject = (
        len(vendors.requests),
        replace(bot(vendors.url), config=bot(f"http://127.0.0.1:{free_port()}").config),
    )

    assert list(ADAPTER.check_login_addresses(subject.config, Login(config={}, **subject.credential)))
    assert isinstance(Driver(ADAPTER, subject).error(HELLO), NoLogin)
    assert len(vendors.requests) == before


def test_mail_goes_over_tls_with_a_login_and_the_probe_sends_none():
    authority = Authority()
    login = {"type": "basic", "config": {"username": "reach"}, "secret": receivers.PASSWORD}
    with receivers.run_mail_server("starttls", authority.server_context()) as server:
        driver = Driver(ADAPTER, replace(mailer(server.port, ca_cert=authority.pem), credential=login))
        driver.adapter(driver.subject.config).probe(Login(**login), Deadline.after(20))
        assert isinstance(driver.error(LETTER, credential=login | {"secret": "wrong"}), AuthenticationRefused)
        driver.reply(replace(LETTER, params=LETTER.params | {"order": "A1\r\nBcc: eve"}))

    [letter] = server.letters
    assert (letter["Subject"], letter["Bcc"]) == (r"Order A1\r\nBcc: eve", None)
    assert letter.get_content().splitlines()[-3:] == ["Late.", "Call them.", "days: 3"]


def test_a_caller_chooses_a_recipient_only_within_the_allowed_domains(mail):
    driver, before = (
        Driver(ADAPTER, mailer(mail.port, starttls=False, recipient_domains=["example.com"])),
        len(mail.letters),
    )

    def to(address):
        return Case({"title": "Hello", "to": "{to}"}, {"to": address})

    assert driver.error(to("eve@other.test")).code == "recipient_refused"
    for address in ("eve@other.test, ann@example.com", "eve%other.test@example.com", "a@example.com\r\nDATA"):
        assert driver.error(to(address)).code == "invalid_params"
    driver.reply(to("ann@Example.com"))
    assert mail.recipients[before:] == [["ann@Example.com"]]


@pytest.mark.parametrize(("mark", "may_have_acted"), [(b"rcpt TO", False), (b"\r\n.\r\n", True)])
def test_a_lost_connection_is_unknown_only_once_the_letter_has_left(mail, mark, may_have_acted):
    before = len(mail.letters)
    with (
        run_front(Front(mail.port, mark)) as front,
        closing(Driver(ADAPTER, mailer(front.port, starttls=False))) as driver,
    ):
        error = driver.error(replace(LETTER, during=front.dropping))

    assert (error.may_have_acted, len(mail.letters) - before) == (may_have_acted, int(may_have_acted))


def test_a_refused_recipient_is_a_business_refusal(mail):
    mail.refusals["gone@example.com"] = "550 no such user"

    error = Driver(ADAPTER, mailer(mail.port, starttls=False)).error(Case({"title": "Hi", "to": "gone@example.com"}))

    assert isinstance(error, BusinessRefusal) and "no such user" in error.message


def test_unfit_settings_are_refused_on_saving():
    assert "credential's secret" in service_problems("notify", type="slack", url="https://chat.test/services/T/B/x")
    assert "from: must be" in service_problems("notify", type="email", url="smtp://mail.test")
    assert "smtp://" in service_problems("notify", type="email", url="https://mail.test")
    login = Login("basic", {"username": "reach"}, "secret")
    assert "in clear" in str(*ADAPTER.check_login_addresses(mailer(25, starttls=False).config, login))


def test_the_manuals_example_runs_and_cannot_be_called_a_read(store, vendors, monkeypatch):
    monkeypatch.setenv("OPS_BOT_URL", vendors.url + receivers.PATHS["slack"])
    manifest = example_of("notify", {'"https://hooks.slack.com"': f'"{vendors.url}"'})

    with calling(manifest) as call:
        assert call("tell_ops", order_id="A1", problem="<!channel> see https://a.example")["status"] == "success"

    shown = [block["text"]["text"] for block in vendors.requests[-1].json()["blocks"]]
    assert shown == ["Order A1 needs a look", "＜!channel＞ see https[:]//a[.]example"]
    with pytest.raises(InvalidInput, match="cannot be read"):
        cast.configure(capabilities=[manifest["capabilities"][0] | {"action": "read"}])
