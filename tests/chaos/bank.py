"""The service behind the gateway. It misbehaves by the seed, and keeps a ledger that owes nothing to the gateway."""

import random
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.http_service import RESET, Answer, HttpService

# The cap on a payment, which a rule enforces.
CAP = 5000
IDEMPOTENT = {"reserve"}
NEED_APPROVAL = {"pay_out"}
WRITES = ["pay", "reserve", "pay_out", "debit", "credit", "refund"]
# What becomes of a request, and how often: whether it is carried out, and what the gateway hears.
FATES = [
    (88, True, Answer(json={"ok": True})),
    (2, True, RESET),
    (2, True, Answer(status=500)),
    (2, False, Answer(status=500)),
    (3, False, Answer(status=429, headers={"Retry-After": "0"})),
    (3, False, Answer(status=422, json={"error": "refused"})),
]
IN_PROGRESS = Answer(status=409, json={"error": "a request with this Idempotency-Key is being processed"})
REFUSED = Answer(status=422, json={"error": "the account is closed"})


@dataclass(frozen=True)
class Line:
    """A write that arrived."""

    tool: str
    ref: str
    amount: int
    # The end of the call's task id, from its `traceparent` header.
    span: str
    applied: bool
    at: float
    # Turned away with a 429, after which a write may be sent again.
    throttled: bool = False
    # Answered as done, because a write with the same Idempotency-Key had been carried out.
    replayed: bool = False


def span_of(task_id):
    return task_id[-16:]


def manifest(url):
    order = {"ref": {"type": "string"}, "amount": {"type": "integer"}, "closed": {"type": "boolean"}}
    order["state"] = {"type": "string"}
    schema = {"type": "object", "required": ["ref", "amount"], "properties": order}
    params = {name: f"${{input.{name}}}" for name in ("ref", "amount")}

    def tool(name):
        return {
            "name": name,
            "input_schema": schema,
            "endpoint_config": {"service": "bank", "method": "POST" if name in WRITES else "GET", "path": f"/{name}"},
            "timeout_ms": 30_000,
            "idempotent": name in IDEMPOTENT,
            "requires_approval": name in NEED_APPROVAL,
        }

    def workflow(name, last):
        undo = {"capability": "refund", "params": params}
        steps = [
            {"id": "look", "capability": "balance", "params": params},
            {"id": "take", "capability": "debit", "params": params, "needs": ["look"], "compensate": undo},
            {"id": "give", "capability": last, "params": params | {"closed": "${input.closed}"}, "needs": ["take"]},
        ]
        return {"name": name, "input_schema": schema, "steps": steps, "timeout_ms": 120_000}

    return {
        "services": [{"name": "bank", "adapter": "http", "config": {"base_url": url}}],
        "capabilities": [tool(name) for name in ["balance", *WRITES]],
        "workflows": [workflow("transfer", "credit"), workflow("settle", "pay_out")],
        "agents": [{"name": "teller"}],
        "grants": [{"subject": "teller", "action": "*", "resource": "*/*"}],
        "rules": [{"name": "cap", "capability": "pay", "when": f"params.amount > {CAP}", "effect": "deny"}],
    }


class Bank(HttpService):
    """Only `reserve` honours an Idempotency-Key. Any other write that arrives twice is carried out twice.

    A key that was carried out gets its first answer again, or a 409 while that answer is still being kept back.
    """

    def __init__(self, seed):
        self.ledger = []
        self._seed = seed
        self._books = threading.Lock()
        self._arrivals, self._keys, self._applied, self._stopped_spans = {}, set(), set(), set()
        self._holds, self._keys_in_progress = [], set()
        # What the last write that was carried out set each reservation to.
        self.states = {}
        self._caller = threading.local()
        super().__init__()
        self.on("GET", "*", lambda request: Answer(json={"ref": request.query["ref"][0]}, delay=0.02))
        self.on("POST", "*", self._write)

    def settle(self, task_id):
        """Whether the write was carried out. If not, it no longer can be, so the answer stays true."""
        with self._books:
            self._stopped_spans.add(span_of(task_id))
            return span_of(task_id) in self._applied

    @contextmanager
    def holding(self, matches):
        """Keeps back the answers to writes for which `matches(line, caller's port)` is true, and lists them."""
        hold = matches, [], threading.Event()
        self._holds.append(hold)
        try:
            yield hold[1]
        finally:
            self._holds.remove(hold)
            hold[2].set()

    def _serve(self, connection):
        self._caller.port = connection.getpeername()[1]
        super()._serve(connection)

    def _write(self, request):
        tool, order, span = request.path[1:], request.json(), request.headers["traceparent"].split("-")[2]
        key = request.headers["Idempotency-Key"] if tool in IDEMPOTENT else None
        with self._books:
            number = self._arrivals[tool, order["ref"]] = self._arrivals.get((tool, order["ref"]), 0) + 1
            chance = random.Random(f"{self._seed} {tool} {order['ref']} {number}")
            _, applied, answer = chance.choices(FATES, [fate[0] for fate in FATES])[0]
            if replayed := key in self._keys:
                applied, answer = False, IN_PROGRESS if key in self._keys_in_progress else FATES[0][2]
            elif order.get("closed") or span in self._stopped_spans:
                applied, answer = False, REFUSED
            if applied:
                self._applied.add(span)
                self._keys |= {key} - {None}
                self._keys_in_progress |= {key} - {None}
                self.states[order["ref"]] = order.get("state")
            throttled = answer != RESET and answer.status == 429
            line = Line(tool, order["ref"], order["amount"], span, applied, time.monotonic(), throttled, replayed)
            self.ledger.append(line)
        for matches, held, released in list(self._holds):
            if matches(line, self._caller.port):
                held.append(line)
                released.wait(120)
        time.sleep(chance.uniform(0, 0.1))
        if applied:
            with self._books:
                self._keys_in_progress.discard(key)
        return answer
