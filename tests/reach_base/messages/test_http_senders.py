from datetime import UTC, datetime
from decimal import Decimal

import pytest

from reach_base.deadline import Deadline
from reach_base.messages import SENDERS, Message, chat
from reach_base.messages.base import Envelope, SendFailed, Target
from tests.support.certificates import Authority
from tests.support.http_service import HANG, RESET, Answer
from tests.support.receivers import PATHS, SECRET, SIGNED, TOKEN, run_vendors

LINK = "https://reach.example/admin/approvals/1/"
MESSAGE = Message("Approve refund_order", (("Agent", "support"), ("User", "张伟")), LINK, "Review")
CHATS = ["slack", "feishu", "dingtalk", "wecom"]


@pytest.fixture
def vendors():
    with run_vendors() as service:
        yield service


def send(vendors, kind, message=MESSAGE, seconds=10, **changes):
    target = Target(**{"url": vendors.url + PATHS[kind], "secret": SECRET} | changes)
    envelope = Envelope("m1", "approval.requested", datetime.now(UTC), message)
    SENDERS[kind].send(target, envelope, Deadline.after(seconds))


def failure(*arguments, **changes):
    with pytest.raises(SendFailed) as caught:
        send(*arguments, **changes)
    return caught.value


def test_feishu_signs_as_its_test_vector():
    assert chat.feishu_signature("demo", "100") == "jquNHnVOwmDRfw+vqTIrY5dooJAgi5EcRtLsQE4wfXg="


@pytest.mark.parametrize("kind", PATHS)
def test_each_vendor_accepts_the_message(vendors, kind):
    send(vendors, kind)
    [request] = vendors.requests
    assert all(words in request.body.decode() for words in ("Approve refund_order", "张伟", LINK))


@pytest.mark.parametrize("kind", SIGNED)
def test_a_wrong_secret_is_a_permanent_failure(vendors, kind):
    assert failure(vendors, kind, secret="whsec_" + "A" * 32).permanent


@pytest.mark.parametrize("kind", CHATS)
@pytest.mark.parametrize("letter", ['"', "审", "&", "\n"])
def test_a_huge_message_is_cut_to_fit_and_keeps_its_link(vendors, kind, letter):
    send(vendors, kind, Message(letter * 9000, (("User", letter * 9000),) * 60, LINK, "Review"))
    assert all(words in vendors.requests[0].body.decode() for words in ("[cut]", LINK))


@pytest.mark.parametrize("kind", CHATS)
def test_an_agents_words_make_no_mention_link_or_markup(vendors, kind):
    words = '<!channel> <at id=all></at> <@all> @all [pay](https://evil.example) <a href="x">*y*</a>'
    send(vendors, kind, Message(words, ((words, words),), LINK, "Review"))
    link_block = f'{{"type":"mrkdwn","text":"<{LINK}|Review>"'
    rest = vendors.requests[0].body.decode().replace(link_block, "").replace(LINK, "")
    assert not [live for live in ("<", "@", "://", "evil.example", ':"mrkdwn"', "lark_md", "markdown") if live in rest]


def test_a_webhook_gets_exact_values(vendors):
    data = {"amount": Decimal("12345678901234567.10"), "user": "<ann@example.com>"}
    send(vendors, "webhook", Message("Approve", (("User", data["user"]),), data=data))
    [request] = vendors.requests
    assert (request.headers["webhook-id"], request.json()["type"]) == ("m1", "approval.requested")
    assert (request.json()["data"], request.json()["facts"]) == (data, [{"label": "User", "value": data["user"]}])


@pytest.mark.parametrize(
    ("kind", "answer", "says", "permanent", "retry_after"),
    [
        ("feishu", Answer(json={"code": 19024, "msg": "Key Words Not Found"}), "Key Words Not Found", True, None),
        ("feishu", Answer(json={"code": 11232}, status=400), "11232", False, 60),
        ("feishu", Answer(json={"code": 9499}, status=429), "429", False, 60),
        ("feishu", Answer(json={"code": 9499, "msg": "too many request"}), "9499", False, 60),
        ("feishu", Answer(json={"code": 9499, "msg": "Bad Request"}, status=400), "9499", True, None),
        ("dingtalk", Answer(json={"errcode": 130101, "errmsg": "send too fast"}), "130101", False, 600),
        ("webhook", Answer(status=403, headers={"Retry-After": "7"}), "403", False, 7),
        ("feishu", Answer(body="<html>Log in</html>"), "did not confirm", False, None),
        ("dingtalk", Answer(json={"errcode": 410100}), "410100", False, 600),
        ("dingtalk", Answer(json={"errcode": -1, "errmsg": "busy"}), "-1 (busy)", False, None),
        ("dingtalk", Answer(json={"errcode": 0}, status=502), "502", False, None),
        ("wecom", Answer(json={"errcode": 93000}), "93000", True, None),
        ("wecom", Answer(json={"errcode": 45009}), "45009", False, 60),
        ("wecom", Answer(json=[]), "did not confirm", False, None),
        ("slack", Answer(status=410, body="channel_is_archived"), "channel_is_archived", True, None),
        ("slack", Answer(status=429, headers={"Retry-After": "30"}), "429", False, 30),
        ("slack", Answer(body="<html>"), "did not confirm", False, None),
        ("webhook", Answer(status=503, headers={"Retry-After": "7"}), "503", False, 7),
        ("webhook", Answer(status=307, headers={"Location": "/elsewhere"}), "307", True, None),
        ("webhook", RESET, "The receiver", False, None),
    ],
)
def test_failures_are_noticed_and_told_apart(vendors, kind, answer, says, permanent, retry_after):
    vendors.on("POST", "*", answer)
    error = failure(vendors, kind)
    assert says in str(error)
    assert (error.permanent, error.retry_after, len(vendors.requests)) == (permanent, retry_after, 1)


@pytest.mark.parametrize(
    ("kind", "answer"), [("dingtalk", Answer(json={"errcode": "0"})), ("webhook", Answer(body=b"x" * 2_000_000))]
)
def test_an_odd_success_is_a_success(vendors, kind, answer):
    vendors.on("POST", "*", answer)
    send(vendors, kind)
    assert len(vendors.requests) == 1


def test_a_silent_receiver_is_left_at_the_deadline(vendors):
    vendors.on("POST", "*", HANG)
    assert str(failure(vendors, "slack", seconds=0.2)) == "The receiver did not answer in time."


@pytest.mark.parametrize("kind", PATHS)
def test_no_error_repeats_the_url_or_a_secret(vendors, kind):
    def echo(request):
        words = f"{request.target} {SECRET}"
        return Answer(status=400, json={"msg": words, "errmsg": words, "code": 1, "errcode": 1})

    vendors.on("POST", "*", echo)
    errors = str(failure(vendors, kind))
    vendors.stop()
    errors += str(failure(vendors, kind))
    assert not [secret for secret in (TOKEN, SECRET[6:30], "127.0.0.1", "%3D") if secret in errors]


def test_certificates_are_verified():
    authority = Authority()
    with run_vendors(authority.server_context()) as vendors:
        assert "not trusted" in str(failure(vendors, "slack"))
        assert not vendors.requests
        send(vendors, "slack", ca_cert=authority.pem)
        assert len(vendors.requests) == 1
