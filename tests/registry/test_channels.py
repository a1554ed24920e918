import pytest

from audit.models import Entry
from reach_base.problems import InvalidInput
from registry.changes import apply_changes
from registry.channels import directory
from registry.manifests.files import export_manifest, items_of
from registry.manifests.kinds import KINDS
from registry.models import Channel, Service
from registry.roles import Author
from tests.support import cast
from tests.support.receivers import PASSWORD, SECRET, TOKEN

pytestmark = pytest.mark.usefixtures("store")
# Nothing is sent in these tests.
URL = f"http://127.0.0.1:9/hook/{TOKEN}"
BARE_HOOK = {"name": "hook", "type": "webhook"}
HOOK = BARE_HOOK | {"url": URL, "secret": SECRET}
BARE_MAIL = {"name": "mail", "type": "email", "host": "127.0.0.1", "from": "reach@example.com", "username": "reach"}
MAIL = BARE_MAIL | {"password": PASSWORD}


def refusal(entry, author=cast.HOST):
    before = list(Channel.objects.values())
    with pytest.raises(InvalidInput) as caught:
        cast.configure(author, channels=[entry])
    assert list(Channel.objects.values()) == before
    return str(caught.value)


def test_secrets_are_kept_when_left_out_and_appear_nowhere():
    outcome = cast.configure(channels=[HOOK, MAIL])
    assert export_manifest()["channels"] == [BARE_HOOK, BARE_MAIL]
    assert not cast.configure(**export_manifest()).changes
    assert not cast.configure(channels=[HOOK, MAIL]).changes
    assert (directory("hook")[1].url, directory("mail")[1].password, directory("mail")[1].port) == (URL, PASSWORD, 587)
    stored = [bytes(row.sealed_secrets) for row in Channel.objects.all()]
    everything = str([outcome, stored, list(Channel.objects.values()), list(Entry.objects.values()), directory("hook")])
    assert not [secret for secret in (TOKEN, SECRET, PASSWORD) if secret in everything]


def test_replacing_one_secret_keeps_the_other_and_is_recorded():
    cast.configure(channels=[HOOK])
    assert len(cast.configure(channels=[BARE_HOOK | {"url": URL + "2"}]).changes) == 1
    assert (directory("hook")[1].url, directory("hook")[1].secret) == (URL + "2", SECRET)


@pytest.mark.parametrize("move", [{"host": "localhost"}, {"port": 2525}, {"security": "tls"}])
def test_a_password_does_not_follow_its_channel_to_another_server(move):
    cast.configure(channels=[MAIL])
    assert "password: must be entered again" in refusal(BARE_MAIL | move)
    assert cast.configure(channels=[MAIL | move]).changes


def test_a_password_in_a_variable_follows_its_channel_only_when_applied_by_hand(monkeypatch):
    monkeypatch.setenv("MAIL_PASSWORD", PASSWORD)
    cast.configure(channels=[entry := BARE_MAIL | {"password_env": "MAIL_PASSWORD"}])
    moved = {"channels": [entry | {"port": 2525}]}

    with pytest.raises(InvalidInput, match="holds the password of another mail server"):
        apply_changes(cast.HOST, list(items_of(moved)), unattended=True)
    assert "now goes to another mail server" in cast.configure(**moved).notes[0]


def test_secrets_copied_from_another_row_are_useless():
    cast.configure(channels=[HOOK, HOOK | {"name": "copy"}])
    Channel.objects.filter(name="copy").update(sealed_secrets=Channel.objects.get(name="hook").sealed_secrets)
    assert list(KINDS["channels"].warnings()) == ["channel copy is unusable until its secrets are given again"]


def test_only_the_host_reads_variables(monkeypatch):
    entry, admin = BARE_HOOK | {"url_env": "HOOK_URL", "secret": SECRET}, Author.of(cast.person("ann", "admin"))
    assert "HOOK_URL is not set" in refusal(entry)
    monkeypatch.setenv("HOOK_URL", TOKEN)
    assert refusal(entry).endswith("url_env: the value of HOOK_URL must start with http:// or https://")
    monkeypatch.setenv("HOOK_URL", URL + "\n")
    assert "only `reach apply`" in refusal(entry, admin)
    cast.configure(channels=[entry])
    monkeypatch.delenv("HOOK_URL")
    assert "keeps its stored url" in cast.configure(channels=[entry]).notes[0]
    assert cast.configure(admin, channels=[entry | {"description": "Ours"}]).changes
    assert directory("hook")[1].url == URL


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        (BARE_HOOK, "url: is required"),
        (BARE_HOOK | {"url": URL}, "secret: is required"),
        (HOOK | {"secret": TOKEN}, "secret: must be whsec_"),
        (HOOK | {"url": URL * 100}, "url: "),
        (HOOK | {"url": [URL]}, "url: "),
        (HOOK | {"url_env": URL}, "url_env: "),
        (HOOK | {"url_env": "HOOK_URL"}, "url: cannot be given together"),
        (HOOK | {"type": "slack"}, "secret: does not apply"),
        (HOOK | {"to": ["ann@example.com"]}, "to: does not apply"),
        (HOOK | {"proxy": "https://127.0.0.1/x"}, "proxy: must be http://host:port"),
        (HOOK | {"events": ["calls"]}, "events[0]: "),
        (HOOK | {"services": ["shop"]}, "services: there is no service named 'shop'"),
        (BARE_MAIL, "password: is required"),
        (MAIL | {"security": "none"}, "password would travel in clear"),
        (MAIL | {"username": ""}, "username: is required"),
        (MAIL | {"host": ""}, "host: is required"),
        (MAIL | {"host": "127.0.0.1:25"}, "host: must be a host name"),
        (MAIL | {"password": "密码"}, "password: must hold only printable ASCII"),
        (MAIL | {"to": ["a@example.com\nBcc: b@example.com"]}, "to[0]: must be one plain"),
        (MAIL | {"ca_cert": "x"}, "ca_cert: must be the text of PEM"),
    ],
)
def test_a_bad_entry_is_refused_by_field_without_quoting_a_secret(entry, says):
    message = refusal(entry)
    assert says in message
    assert TOKEN not in message


def test_only_admins_write_channels_and_the_type_is_fixed():
    assert "only an admin" in refusal(HOOK, Author.of(cast.person("olga", "owner")))
    cast.configure(channels=[HOOK])
    assert "type: cannot be changed" in refusal(HOOK | {"type": "feishu"})


def test_a_service_cannot_be_deleted_from_under_a_channel():
    cast.configure(services=[cast.http_service("shop", "http://127.0.0.1:9")], channels=[HOOK | {"services": ["shop"]}])
    with pytest.raises(InvalidInput, match="channel 'hook' would break"):
        cast.configure(delete=Service.objects.all())


@pytest.mark.parametrize("entry", [HOOK | {"url": "http://169.254.0.1/hook"}, MAIL | {"host": "169.254.0.1"}])
def test_the_address_rule_applies(entry):
    [problem] = KINDS["channels"].problems(entry)
    assert "link-local" in problem.message
