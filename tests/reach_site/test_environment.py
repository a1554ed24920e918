import re
import runpy
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured

from tests.support.installation import CHECKOUT

SETTINGS = CHECKOUT / "reach_site/settings.py"
CLUSTER = {"DATABASE_URL": "postgresql://u:hunter2@db/reach", "REDIS_URL": "redis://cache", "REACH_MASTER_KEYS": "k"}


@pytest.fixture
def settings_with(monkeypatch):
    def load(**variables):
        for name, value in (dict.fromkeys([*CLUSTER, "REACH_INLINE"], "") | variables).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delitem(sys.modules, "reach_site.accounts.settings")
        return runpy.run_path(SETTINGS)

    return load


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"REACH_INLINE": "maybe"}, "REACH_INLINE must be true or false"),
        ({"REACH_MAX_CALLS": "0"}, "REACH_MAX_CALLS must be a whole number above zero"),
        ({"REACH_MAX_REPLY_BYTES": "16MB"}, "REACH_MAX_REPLY_BYTES must be a whole number"),
        ({"REACH_PUBLIC_URL": "reach.example.com"}, "REACH_PUBLIC_URL must be a URL such as"),
        ({"REACH_PUBLIC_URL": "https://example.com/reach"}, "must be a scheme and host"),
        ({"REACH_HOME": "~no-such-person/reach"}, "REACH_HOME cannot be used"),
        (CLUSTER | {"REDIS_URL": ""}, "not set: REDIS_URL"),
        (CLUSTER | {"REACH_MASTER_KEYS": ""}, "not set: REACH_MASTER_KEYS"),
        (CLUSTER | {"DATABASE_URL": "mysql://u:hunter2@db/reach"}, "DATABASE_URL must be a URL such as"),
        (CLUSTER | {"DATABASE_URL": "postgresql://u:hunter2/x@db/reach"}, "DATABASE_URL must be a URL such as"),
        (CLUSTER | {"DATABASE_URL": "postgresql://u:hunter2@db"}, "DATABASE_URL must name a database"),
        (CLUSTER | {"REDIS_URL": "redis://:hunter2@cache/reach"}, "REDIS_URL must end in a database's number"),
    ],
)
def test_a_wrong_variable_is_named_and_its_password_is_not(settings_with, variables, message):
    with pytest.raises(ImproperlyConfigured, match=message) as refusal:
        settings_with(**variables)

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "host", "secure"),
    [("http://10.1.2.3:8900", "10.1.2.3", False), ("https://[fd00::1]:8443", "[fd00::1]", True)],
)
def test_the_public_url_may_be_an_address_with_a_port(settings_with, url, host, secure):
    settings = settings_with(REACH_PUBLIC_URL=url)

    assert host in settings["ALLOWED_HOSTS"]
    assert settings["CSRF_TRUSTED_ORIGINS"] == [url]
    assert settings["SESSION_COOKIE_SECURE"] is secure


def test_the_manual_gives_every_limit_with_its_default(settings_with):
    settings = settings_with(**CLUSTER)
    settings["REACH_DATABASE_CONNECTIONS"] = settings["DATABASES"]["default"]["OPTIONS"]["pool"]["max_size"]
    limits = re.findall(r'environment\.number\("(\w+)"', SETTINGS.read_text())

    documented = re.findall(r"^\| `(\w+)` \| (\d+) ", (CHECKOUT / "docs/settings.md").read_text(), re.MULTILINE)

    assert dict(documented) == {name: str(settings[name]) for name in limits if settings[name] is not None}
