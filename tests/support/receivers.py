"""Loopback stand-ins for the chat vendors, which check requests as their guides describe, and a real mail server."""

import base64
import hashlib
import hmac
import time
from contextlib import contextmanager
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.http_service import Answer, run_http_service
from tests.support.programs import free_port

TOKEN = "t0ken-5f1c9a7e2b"
SECRET = "whsec_" + base64.b64encode(b"a signing secret of 32 bytes ...").decode()
PASSWORD = "mail-pw 7c1e!"
PATHS = {
    "slack": f"/slack/services/T1/B1/{TOKEN}",
    "feishu": f"/feishu/hook/{TOKEN}",
    "dingtalk": f"/dingtalk/send?access_token={TOKEN}",
    "wecom": f"/wecom/send?key={TOKEN}",
    "webhook": f"/webhook/{TOKEN}",
}
SIGNED = ("feishu", "dingtalk", "webhook")


def _mac(key, text):
    return base64.b64encode(hmac.new(key.encode(), text.encode(), hashlib.sha256).digest()).decode()


def _slack(request):
    fits = all(0 < len(block["text"]["text"]) <= 3000 for block in request.json()["blocks"])
    return Answer(body="ok") if fits else Answer(status=400, body="invalid_blocks")


def _feishu(request):
    stamp, sign = request.json().get("timestamp", "0"), request.json().get("sign")
    if abs(time.time() - int(stamp)) > 3600 or sign != _mac(f"{stamp}\n{SECRET}", ""):
        return Answer(json={"code": 19021, "msg": "sign match fail"})
    return Answer(json={"code": 0 if len(request.body) <= 20_000 else 9499})


def _dingtalk(request):
    [stamp], sign = request.query.get("timestamp", ["0"]), request.query.get("sign")
    if abs(time.time() - int(stamp) / 1000) > 3600 or sign != [_mac(SECRET, f"{stamp}\n{SECRET}")]:
        return Answer(json={"errcode": 310000, "errmsg": "sign not match"})
    assert request.query["access_token"] == [TOKEN]
    return Answer(json={"errcode": 0 if len(request.body) <= 20_000 else 460101})


def _wecom(request):
    assert request.query == {"key": [TOKEN]}
    return Answer(json={"errcode": 0 if len(request.json()["text"]["content"].encode()) <= 2048 else 40058})


def _webhook(request):
    try:
        Webhook(SECRET).verify(request.body, dict(request.headers))
    except WebhookVerificationError:
        return Answer(status=401)
    return Answer(status=204)


@contextmanager
def run_vendors(tls=None):
    with run_http_service(tls) as service:
        for name, answer in zip(PATHS, (_slack, _feishu, _dingtalk, _wecom, _webhook), strict=True):
            service.on("POST", f"/{name}/*", answer)
        yield service


def channel(vendors, kind, **changes):
    """A manifest entry, named after its type."""
    signing = {"secret": SECRET} if kind in SIGNED else {}
    return {"name": kind, "type": kind, "url": vendors.url + PATHS[kind]} | signing | changes


class MailServer:
    def __init__(self):
        self.port = free_port()
        self.letters, self.recipients, self.logins = [], [], []
        # The answer to each recipient that is not accepted.
        self.refusals = {}

    def channel(self, **changes):
        server = {"host": "127.0.0.1", "port": self.port, "security": "none"}
        return {"name": "mail", "type": "email", "from": "reach@example.com"} | server | changes

    def authenticate(self, server, session, envelope, mechanism, login):
        self.logins.append((login.login.decode(), login.password.decode()))
        return AuthResult(success=self.logins[-1] == ("reach", PASSWORD), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.letters.append(message_from_bytes(envelope.content, policy=policy.default))
        self.recipients.append(envelope.rcpt_tos)
        return "250 OK"


@contextmanager
def run_mail_server(security="none", tls=None):
    """With STARTTLS it demands both that and a login."""
    server = MailServer()
    options = {
        "none": {},
        "starttls": {"tls_context": tls, "require_starttls": True, "auth_required": True},
        "tls": {"ssl_context": tls, "auth_require_tls": False},
    }[security]
    controller = Controller(
        server, "127.0.0.1", server.port, server_hostname="mail.test", authenticator=server.authenticate, **options
    )
    controller.start()
    try:
        yield server
    finally:
        controller.stop()
