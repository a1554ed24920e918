"""Logging in as people do: with a password, an authenticator app, or at an identity provider."""

import base64
import hmac
import html
import re
import sys
import time
from contextlib import contextmanager

import httpx
from django.contrib.auth.hashers import make_password

from registry.models import Person
from tests.reach_site.console.visitor import Visitor
from tests.support import cast
from tests.support.browser import PASSWORD
from tests.support.installation import CHECKOUT
from tests.support.programs import Program, free_port, listening

LOGIN, CODE, TWO_STEP = "/admin/login/", "/admin/login/code/", "/admin/two-step/"


def with_password(name, *roles):
    person = cast.person(name, *roles)
    Person.objects.filter(pk=person.pk).update(password=make_password(PASSWORD))
    return Person.objects.get(pk=person.pk)


def visitor_from(address):
    visitor = Visitor()
    visitor.defaults["REMOTE_ADDR"] = address
    return visitor


def log_in(name, password=PASSWORD, visitor=None):
    visitor = visitor or Visitor()
    visitor.last = visitor.submit(LOGIN, username=name, password=password)
    return visitor


def is_in(visitor):
    return visitor.get("/admin/").status_code == 200


def app_code(key, steps_ahead=0):
    """RFC 6238, apart from the library that the product uses."""
    digest = hmac.digest(base64.b32decode(key), (int(time.time()) // 30 + steps_ahead).to_bytes(8), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


def text_of(page, element_id):
    return html.unescape(re.search(rf'id="{element_id}">([^<]*)<', page)[1])


def offered_key(page):
    return text_of(page, "totp-key").replace(" ", "")


def turn_on_totp(visitor):
    """The app's key and the recovery codes. The current code is used up."""
    key = offered_key(visitor.read(TWO_STEP))
    return key, text_of(visitor.submit(TWO_STEP, code=app_code(key), password=PASSWORD).text, "shown-once").split()


class WebClient(httpx.Client):
    """For a real server."""

    def __init__(self, url, **options):
        super().__init__(base_url=url, follow_redirects=True, trust_env=False, verify=False, timeout=30, **options)

    def submit(self, path, **fields):
        self.get(path)
        return self.post(path, data=fields | {"csrfmiddlewaretoken": self.cookies["reach_csrf"]})


@contextmanager
def run_identity_provider(folder):
    port = free_port()
    command = [sys.executable, "-m", "tests.support.identity_provider", "--port", port, "--require-nonce", "true"]
    with Program(command, folder / "provider.out", cwd=CHECKOUT) as program:
        program.wait_for(lambda: listening(port))
        program.url = f"http://127.0.0.1:{port}"
        yield program
