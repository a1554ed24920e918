"""An agent's application, its model and the people who approve and resolve, carrying on through every fault."""

import random
import time
from contextlib import suppress
from dataclasses import dataclass, field
from operator import methodcaller

import httpx
from websockets.exceptions import WebSocketException

from tests.chaos.bank import CAP
from tests.support.api import Api
from tests.support.mcp import Mcp
from tests.support.sockets import open_socket

# No errand takes nearly as long, unless a call never ends.
ERRAND_SECONDS = 240
HANG_UP_SECONDS = 0.5
# How often each kind of errand comes up.
KINDS = {
    "read": 4,
    "payment": 3,
    "background_payment": 2,
    "repeated_request": 1,
    "model_retry": 1,
    "idempotent_write": 1,
    "state_set_back": 1,
    "mcp_payment": 1,
    "mcp_repeat": 1,
    "hang_up": 2,
    "cancelled_payment": 1,
    "denied_payment": 1,
    "approved": 1,
    "rejected": 1,
    "workflow": 1,
    "approved_workflow": 1,
    "compensated_workflow": 1,
}


@dataclass(frozen=True)
class Told:
    """What the gateway said about a request."""

    request_id: str
    tool: str
    ref: str
    task_id: str | None
    status: str
    side_effect: str | None


@dataclass
class Notes:
    """What the callers did and heard."""

    told: set = field(default_factory=set)
    amounts: dict = field(default_factory=dict)
    # How often a write was meant, by its ref, where that is not once.
    meant: dict = field(default_factory=dict)
    # What each reservation was last said to have been set to.
    states: dict = field(default_factory=dict)
    # When the approver first said yes, by task.
    approved_at: dict = field(default_factory=dict)
    # The kind of each errand, and whether it ended as it would have without faults.
    errands: list = field(default_factory=list)
    surprises: list = field(default_factory=list)


class Doors:
    """Every server, as the agent and as a person."""

    def __init__(self, urls, agent_key, person_key):
        self.agent, self.person = ([Api(url, key) for url in urls] for key in (agent_key, person_key))
        self.mcp = [Mcp(url, agent_key) for url in urls]
        self.urls, self.agent_key = urls, agent_key


class Errand:
    """Each kind is a method, which says whether it got what it came for."""

    def __init__(self, ref, seed, doors, bank, notes):
        self._ref, self._doors, self._bank, self._notes = ref, doors, bank, notes
        self._chance = random.Random(f"{seed} {ref}")
        self._params = {"ref": ref, "amount": self._chance.randint(1, CAP)}
        self._in_background = self._chance.random() < 0.5
        self._give_up = time.monotonic() + ERRAND_SECONDS
        self._approves, self._tries = True, 0

    def run(self, kind):
        try:
            self._notes.errands.append((kind, getattr(self, kind)()))
        except Exception as error:
            self._notes.surprises.append(f"{kind} {self._ref}: {error!r}")

    def read(self):
        return self._follow(self._call("balance"))["result"] == {"ref": self._ref}

    def payment(self):
        return self._as_a_model("pay", self._call("pay", background=False))

    def background_payment(self):
        return self._as_a_model("pay", self._call("pay", background=True))

    def repeated_request(self):
        first = self._call("pay", background=True)
        self._call("pay", again=True, background=False)
        ended = self._follow(first)
        return self._call("pay", again=True)["status"] == ended["status"] == "success"

    def model_retry(self, tool="pay"):
        """An impatient model asks again under a new id, while the bank has yet to answer."""
        with self._bank.holding(lambda line, _: line.ref == self._ref):
            first, second = self._call(tool, background=True), self._call(tool, background=True)
        if second["task_id"]:
            self._follow(second)
        return self._follow(first)["status"] == "success" and second.outcome[2] == "duplicate_write"

    def idempotent_write(self):
        return self.model_retry("reserve")

    def state_set_back(self):
        """The last write is identical to the first, and must not be taken for it."""
        self._notes.meant[self._ref], refused = 3, False
        for state in ("blocked", "active", "blocked"):
            self._params["state"] = state
            while (reply := self._call("reserve")).outcome[2] == "duplicate_write":
                # A killed server loses its latest receipts. The refusal says to fetch the earlier outcome first.
                self._send(self._doors.agent, methodcaller("task", reply["error"]))
                refused = True
            self._as_a_model("reserve", reply)
            self._notes.states[self._ref] = state
        return not refused

    def mcp_payment(self):
        """The client times out without closing anything, so its model never sees the first success."""
        return self._blindly(self._over_mcp)["task_id"] == self._blindly(self._over_mcp)["task_id"]

    def mcp_repeat(self):
        """The user wants it paid twice. The model asks for the repeat twice, too."""
        self._notes.meant[self._ref] = 2
        if (first := self._blindly(self._over_mcp))["status"] != "success":
            return False
        repeats = [self._over_mcp("reach_repeat_call", {"task_id": first["task_id"]}) for _ in range(2)]
        tasks = {report.get("task_id") or report["error"].get("task_id") for report in repeats} - {None}
        assert len(tasks) <= 1 and first["task_id"] not in tasks, repeats
        replies = (self._send(self._doors.agent, methodcaller("get", f"/v1/tasks/{task}")) for task in tasks)
        return [self._follow(self._note(reply))["status"] for reply in replies] == ["success"]

    def hang_up(self):
        """It leaves while the bank has yet to answer, and repeats the payment when that has gone through."""
        self._notes.amounts[self._ref] = self._params["amount"]
        with self._bank.holding(lambda line, _: line.ref == self._ref) as arrived:
            self._leave_early(self._chance.choice(["rest", "mcp", "websocket"]))
            time.sleep(0.2)  # For the server to see the connection close.
        time.sleep(self._chance.uniform(0, 1))
        ended = self._blindly(self._over_rest)
        return bool(arrived) and ended["task_id"].endswith(arrived[0].span)

    def cancelled_payment(self):
        reply = self._call("pay", background=True)
        self._send(self._doors.agent, lambda api: api.cancel(reply))
        return self._follow(reply)["status"] in ("cancelled", "success")

    def denied_payment(self):
        self._params["amount"] += CAP
        return self._call("pay").outcome[:2] == (403, "denied")

    def approved(self):
        return self._as_a_model("pay_out", self._call("pay_out"))

    def rejected(self):
        self._approves = False
        return self._follow(self._call("pay_out"))["status"] == "rejected"

    def workflow(self):
        return self._follow(self._call("transfer"))["status"] == "success"

    def approved_workflow(self):
        return self._follow(self._call("settle"))["status"] == "success"

    def compensated_workflow(self):
        """Its last step is rejected by the approver, or refused by the bank."""
        self._approves = False
        tool = self._chance.choice(["transfer", "settle"])
        self._params |= {"closed": True} if tool == "transfer" else {}
        return any(step["status"] == "compensated" for step in self._follow(self._call(tool))["meta"]["steps"])

    def _blindly(self, send):
        """Repeats a write with no request id until it is known to have been done, and gives the task that did it."""
        self._notes.amounts[self._ref] = self._params["amount"]
        while True:
            reply = send()
            if task_id := reply.get("task_id") or reply["error"].get("task_id"):
                ended = self._follow(
                    self._note(self._send(self._doors.agent, methodcaller("get", f"/v1/tasks/{task_id}")))
                )
                if ended["status"] == "success" or (ended["status"] == "unknown" and self._resolve(task_id)):
                    return ended
            assert time.monotonic() < self._give_up, "it never ended"
            time.sleep(0.3)

    def _over_rest(self):
        return self._send(self._doors.agent, lambda api: api.call("pay", self._params))

    def _over_mcp(self, name="pay", arguments=None):
        def request(mcp):
            return mcp.send("tools/call", name=name, arguments=arguments or self._params)

        return self._send(self._doors.mcp, request)["result"]["structuredContent"]

    def _leave_early(self, entrance):
        """Sends the payment and closes the connection, with no answer unless a fault brings one."""
        url, key = self._chance.choice(self._doors.urls), self._doors.agent_key
        with suppress(httpx.TransportError, OSError, WebSocketException, AssertionError):
            if entrance == "websocket":
                with open_socket(url, key) as socket:
                    socket.send("call", capability="pay", params=self._params)
                    time.sleep(HANG_UP_SECONDS)
                return
            mcp = Mcp(url, key)
            with mcp.api.http as connection:
                connection.timeout = HANG_UP_SECONDS
                if entrance == "mcp":
                    mcp.send("tools/call", name="pay", arguments=self._params)
                else:
                    mcp.api.call("pay", self._params)

    def _as_a_model(self, tool, reply):
        """Whatever went wrong, it tries again under a new id. Only the gateway keeps that from paying twice."""
        while (ended := self._follow(reply))["status"] != "success":
            if ended["status"] == "unknown":
                assert (again := self._call(tool)).outcome[2] == "duplicate_write", again
                if self._resolve(ended["task_id"]):
                    return True
            reply = self._call(tool)
        return True

    def _call(self, tool, again=False, background=None):
        self._tries += not again
        request_id, background = f"{self._ref}/{self._tries}", self._in_background if background is None else background
        self._notes.amounts[self._ref] = self._params["amount"]
        options = {"request_id": request_id, "background": background}
        return self._note(self._send(self._doors.agent, lambda api: api.call(tool, self._params, **options)))

    def _follow(self, reply):
        """To the call's end, doing on the way whatever needs a person."""
        assert reply["task_id"], reply
        while reply.http == 202:
            waits = reply["meta"].get("waiting_for") or []
            if reply["status"] == "awaiting_approval" and not waits:
                self._decide(reply["task_id"])
            for wait in waits:
                (self._decide if wait["needs"] == "approval" else self._resolve)(wait["task_id"])
            reply = self._note(self._send(self._doors.agent, lambda api, last=reply: api.task(last, wait=2)))
        assert reply.http == 200, reply
        return reply

    def _decide(self, task_id):
        if self._approves:
            time.sleep(0.2)  # Time for a call that did not wait to show itself.
            self._notes.approved_at.setdefault(task_id, time.monotonic())
        self._as_person(f"/v1/approvals/{task_id}/decision", {"approve": self._approves})

    def _resolve(self, task_id):
        self._as_person(f"/v1/tasks/{task_id}/resolution", {"applied": (applied := self._bank.settle(task_id))})
        return applied

    def _as_person(self, path, body):
        # A 409 is the answer to a repeat, after the first reply was lost.
        assert (reply := self._send(self._doors.person, lambda api: api.post(path, body))).http in (200, 409), reply

    def _send(self, apis, request):
        """The same request to any server, until one has an answer."""
        while True:
            assert time.monotonic() < self._give_up, "it never ended"
            try:
                if (reply := request(self._chance.choice(apis))).http != 503:
                    assert reply.http < 500, reply
                    return reply
            except httpx.TransportError:
                pass
            time.sleep(0.3)

    def _note(self, reply):
        side_effect = reply["error"] and reply["error"]["side_effect"]
        told = reply["request_id"], reply["meta"]["tool_name"], self._ref, reply["task_id"], reply["status"]
        self._notes.told.add(Told(*told, side_effect))
        return reply
