import base64

import pytest

from reach_base.messages.base import SendFailed
from reach_base.problems import InvalidInput
from registry import callbacks
from registry.manifests.files import export_manifest
from registry.manifests.kinds import KINDS
from registry.models.access import Callbacks
from registry.roles import Author
from tests.support.cast import agent_key, configure, person
from tests.support.receivers import SECRET

URL = "http://127.0.0.1:9/reach"
AGENT = {"name": "support", "callback_urls": [URL]}
OTHER_SECRET = "whsec_" + base64.b64encode(b"another secret, of 24 bytes or more").decode()


def stored_secret():
    return callbacks.read_secret(Callbacks.objects.get())


def test_the_secret_comes_from_the_environment_is_kept_and_is_never_exported(store, monkeypatch):
    entry = AGENT | {"callback_secret_env": "HOOK_SECRET"}
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    created = configure(agents=[entry])
    assert export_manifest()["agents"] == [entry] and SECRET not in str(created)
    assert not configure(**export_manifest()).changes

    monkeypatch.setenv("HOOK_SECRET", OTHER_SECRET)
    assert configure(agents=[entry]).changes and stored_secret() == OTHER_SECRET

    monkeypatch.delenv("HOOK_SECRET")
    assert "keeps its stored" in configure(agents=[entry | {"callback_urls": [f"{URL}2"]}]).notes[0]
    assert stored_secret() == OTHER_SECRET


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"callback_urls": ["ftp://127.0.0.1/"]}, r"callback_urls\[0\]: must start with http"),
        ({"callback_urls": [URL, "http://me:pw@127.0.0.1/"]}, r"callback_urls\[1\]: must not contain a user name"),
        ({"callback_urls": [f"{URL}?code=1"]}, "must not contain ?"),
        ({"callback_urls": [f"{URL}/ü"]}, "only ASCII"),
        ({"callback_secret": "short"}, "callback_secret: must be whsec_"),
        ({"callback_secret": None}, "callback_secret: is required"),
        ({"callback_secret_env": "HOOK_SECRET"}, "cannot be given together"),
        ({"callback_secret": None, "callback_secret_env": "HOME"}, "only `reach apply`"),
        ({"callback_proxy": "http://127.0.0.1:9/path"}, "callback_proxy: must be http://host:port"),
        ({"callback_ca_cert": "text"}, "callback_ca_cert: must be the text of PEM"),
    ],
)
def test_a_bad_setting_is_named_and_nothing_is_saved(store, changes, words):
    entry = {name: value for name, value in (AGENT | {"callback_secret": SECRET} | changes).items() if value}

    with pytest.raises(InvalidInput, match=words):
        configure(Author.of(person("ada", "admin")), agents=[entry])

    assert not export_manifest().get("agents")


def test_the_address_rule_applies():
    entry = AGENT | {"callback_urls": ["http://[fe80::1]/"]}

    [problem] = KINDS["agents"].problems(entry)

    assert "link-local" in problem.message


def test_an_address_added_in_the_database_gets_nothing(store):
    configure(agents=[AGENT | {"callback_secret": SECRET}])
    agent_key("support")
    row = Callbacks.objects.get()
    Callbacks.objects.update(config={"callback_urls": [URL, f"{URL}2"]})

    with pytest.raises(SendFailed, match="cannot be decrypted"):
        callbacks.directory(callbacks._queue_name(row.pk, "support", f"{URL}2"))

    assert list(KINDS["agents"].warnings()) == ["agent support gets no callbacks until their secret is given again"]


def test_the_secret_is_encrypted_again_under_a_new_key(store):
    configure(agents=[AGENT | {"callback_secret": SECRET}])
    before = bytes(Callbacks.objects.get().sealed_secret)

    assert callbacks.encrypt_all_again() == 1

    assert bytes(Callbacks.objects.get().sealed_secret) != before and stored_secret() == SECRET
