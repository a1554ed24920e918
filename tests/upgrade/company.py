"""What surrounds the gateway both before and after an upgrade: its manifest, its services, and a person's browser."""

import base64
import re
from contextlib import contextmanager

import httpx
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP

from tests.support.http_service import Answer, run_http_service
from tests.support.transplant import STORED_ADDRESS

URL = "http://{}:{}".format(*STORED_ADDRESS)
BANK_KEY, POST_KEY, CLIENT_SECRET = "bank-key-5f0c2a9b", "post-key-e1d34c77", "crm-secret-88a1f0d2"
SIGNING_SECRET = "whsec_" + base64.b64encode(b"only the upgrade tests use this.").decode()
PASSWORD = "plum-anchor-42-violin"
STATEMENT = [{"line": number, "text": f"Payment {number}"} for number in range(40)]
TEXT = {"type": "string"}


def tool(name, service, method="POST", properties=None, **fields):
    """Each takes a `ref`, by which a test finds the requests of one call."""
    schema = {"type": "object", "required": ["ref"], "properties": {"ref": TEXT, **(properties or {})}}
    route = {"service": service, "method": method, "path": f"/{name}"}
    return {"name": name, "input_schema": schema, "endpoint_config": route, "retries": 0, **fields}


def service(name, **fields):
    return {"name": name, "adapter": "http", "config": {"base_url": f"{URL}/{name}"}, **fields}


def step(id_, capability, **fields):
    return {"id": id_, "capability": capability, "params": {"ref": f"${{input.ref}}-{id_}"}, **fields}


def trip(name, booking):
    refund = {"capability": "refund", "params": {"ref": "${charge.done}"}}
    steps = [
        step("charge", "pay", compensate=refund),
        step("book", booking, needs=["charge"]),
        step("tell", "pay", needs=["book"]) | {"params": {"ref": "${charge.done}-told"}},
    ]
    return {"name": name, "input_schema": {"type": "object", "properties": {"ref": TEXT}}, "steps": steps}


def schedule(interval_sec):
    call = {"agent": "clerk", "capability": "balance", "params": {"ref": "scheduled"}}
    return {"name": "watch", "interval_sec": interval_sec, "only_changes": True, "channels": ["changes"], **call}


_PAYMENT = {"amount": {"type": "number"}, "memo": TEXT, "pin": TEXT | {"x-sensitive": True}}
_WITH_DEFAULT = {"currency": TEXT | {"default": "EUR"}}
_OAUTH = {"token_url": f"{URL}/token", "client_id": "gateway", "grant_type": "refresh_token"}
MANIFEST = {
    "teams": [{"name": "logistics", "members": ["olga"]}],
    "services": [service("bank"), service("crm"), service("depot", limits={"running": 1})],
    "credentials": [
        {"name": "bank-key", "service": "bank", "type": "bearer", "secret": BANK_KEY},
        {"name": "crm-login", "service": "crm", "type": "oauth2", "config": _OAUTH}
        | {"secret": CLIENT_SECRET, "refresh_token": "refresh-token-0"},
    ],
    "capabilities": [
        tool("balance", "bank", "GET"),
        tool("statement", "bank", "GET", max_output_size=400),
        tool("salaries", "bank", "GET", requires_approval=True),
        tool("pay", "bank", properties=_PAYMENT),
        tool("refund", "bank"),
        tool("book", "bank"),
        tool("tip", "bank", properties=_WITH_DEFAULT),
        tool("wire", "bank", properties=_PAYMENT | _WITH_DEFAULT, requires_approval=True, quorum=2),
        tool("block_card", "bank", idempotent=True),
        tool("customer", "crm", "GET"),
        tool("ship", "depot", timeout_ms=120_000),
        tool("reserve", "depot", idempotent=True),
    ],
    "workflows": [trip("trip", "book"), trip("trip_abroad", "wire")],
    "agents": [
        {"name": "clerk", "personal_keys": ["*"], "callback_urls": [f"{URL}/callback"]}
        | {"callback_secret": SIGNING_SECRET}
    ],
    "end_users": [{"user_id": "emp-7", "person": "olga"}],
    "grants": [{"subject": "clerk", "action": "*", "resource": each} for each in ("*/*", "workflow/*")],
    "rules": [{"name": "no-fortunes", "capability": "refund", "when": "params.ref == 'fortune'", "effect": "deny"}],
    "channels": [
        {"name": name, "type": "webhook", "url": f"{URL}/{name}", "secret": SIGNING_SECRET, "events": events}
        for name, events in (("notices", ["approvals"]), ("changes", []))
    ],
    "schedules": [schedule(5)],
}
PROPOSAL = {
    "services": [service("post")],
    "credentials": [{"name": "post-key", "service": "post", "type": "bearer", "secret": POST_KEY}],
    "capabilities": [tool("parcel", "post", "GET")],
}


def ref_of(request):
    return request.query["ref"][0] if request.method == "GET" else request.json()["ref"]


class Services:
    """All of them on one server. A request is answered with its `ref`, or with a 500 if that is in `failing`."""

    def __init__(self, server):
        self.server, self.failing = server, set()
        server.on("*", "/*/*", lambda request: self.answer(ref_of(request)))
        server.on("GET", "/bank/statement", Answer(json=STATEMENT))

    def answer(self, ref):
        return Answer(status=500) if ref in self.failing else Answer(json={"done": ref})

    def received(self, path, ref=None):
        requests = (request for request in list(self.server.requests) if request.path == path)
        return [request for request in requests if ref is None or ref_of(request) == ref]

    def issue_tokens(self, number):
        tokens = {"access_token": f"access-token-{number}", "refresh_token": f"refresh-token-{number}"}
        self.server.on("POST", "/token", Answer(json=tokens | {"token_type": "Bearer", "expires_in": 24 * 3600}))


@contextmanager
def run_services():
    with run_http_service() as server:
        yield Services(server)


class Console(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, follow_redirects=True, trust_env=False, verify=False, timeout=60)

    def read(self, path):
        return self.get(path).raise_for_status().text

    def submit(self, path, **fields):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.read(path))[1]
        return self.post(path, data=fields | {"csrfmiddlewaretoken": token}).raise_for_status()

    def log_in(self, name):
        """The path of the page that follows."""
        return self.submit("/admin/login/", username=name, password=PASSWORD).url.path


def authenticator_code(key, at):
    return TOTP(base64.b32decode(key), 6, SHA1(), 30).generate(int(at)).decode()
