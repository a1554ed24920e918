"""Has a release make the data that the upgrade tests open: `python -m tests.upgrade CHECKOUT_OF_THE_RELEASE`.

The release runs from its own `.venv`, and is used only as its manual says. Every key and password in the result is
made for the tests.
"""

import argparse
import gzip
import re
import tempfile
import threading
import time
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

from reach_base import exact_json
from tests.support import transplant
from tests.support.api import Api
from tests.support.http_service import Answer
from tests.support.installation import Installation, new_store
from tests.support.programs import wait_until
from tests.upgrade.company import MANIFEST, PASSWORD, PROPOSAL, URL, Console, authenticator_code, run_services, schedule

RELEASES = Path(__file__).with_name("releases")
AMOUNT = Decimal("12345678901234567.10")


class WorkingDay:
    """Uses an installation, and notes in `facts` what its users would have kept."""

    def __init__(self, reach, services):
        self.reach, self.services = reach, services
        self.keys, self.calls = {}, {}
        self.facts = {"keys": self.keys, "calls": self.calls}

    def run(self):
        self.set_up()
        self.use_the_console()
        self.make_calls()
        self.leave_writes_in_doubt()
        self.leave_calls_waiting()
        self.leave_calls_queued()
        self.leave_messages_undelivered()
        self.stop()
        return self.facts

    def api(self, name):
        return Api(self.reach.url, self.keys[name])

    def call(self, ref, capability, status, params=None, **fields):
        """The call's `ref` is also its request id, and its name in the facts."""
        request = {"capability": capability, "params": {"ref": ref, **(params or {})}, "request_id": ref, **fields}
        reply = self.clerk.post("/v1/call", request)
        assert reply["task_id"], reply
        self.clerk.reaches(reply, status)
        self.calls[ref] = {"request": request, "envelope": self.clerk.task(reply)}
        return self.calls[ref]["envelope"]

    def set_up(self):
        reach = self.reach
        self.services.issue_tokens(1)
        self.services.server.on("POST", "/callback", Answer(status=503))
        self.services.server.on("POST", "/notices", Answer(status=503))
        reach.run("migrate")
        self.password_link = re.search(r"http\S+", reach.run("user", "ada", "--role", "admin").stdout)[0]
        reach.run("user", "ben", "--role", "approver")
        reach.run("user", "olga", "--role", "owner")
        reach.apply(MANIFEST)
        self.keys |= {name: reach.key("clerk") for name in ("revoked", "agent")}
        self.keys |= {name: reach.run("key", "--user", name).stdout.strip() for name in ("ada", "ben", "olga")}
        self.keys["personal"] = reach.run("key", "clerk", "--user", "olga").stdout.strip()
        reach.start()
        self.clerk = self.api("agent")
        self.keys["token"] = self.clerk.post("/v1/tokens", {"user_id": "emp-42", "capabilities": ["balance"]})["token"]
        assert len(self.api("olga").post("/v1/admin/apply", PROPOSAL)["proposals"]) == 3
        wait_until(lambda: self.services.received("/changes"), what="the schedule's first run")
        self.api("ada").post("/v1/admin/apply", {"schedules": [schedule(300)]})

    def use_the_console(self):
        with Console(self.reach.url) as console:
            console.submit(urlsplit(self.password_link).path, new_password1=PASSWORD, new_password2=PASSWORD)
            console.log_in("ada")
            key = re.search(r'id="totp-key">([^<]*)', console.read("/admin/two-step/"))[1].replace(" ", "")
            page = console.submit("/admin/two-step/", code=authenticator_code(key, time.time()), password=PASSWORD)
            codes = re.search(r'id="shown-once">([^<]*)', page.text)[1].split()
            self.facts["two_step"] = {"key": key, "recovery_codes": codes}
            console.submit("/admin/registry/key/1/revoke/")
        assert self.api("revoked").get("/v1/tools").http == 401

    def make_calls(self):
        payment = {"amount": AMOUNT, "memo": "Invoice A-1001/2 客户要求退款", "pin": "pin-73914620"}
        self.call("paid", "pay", "success", payment, context={"user_id": "emp-42"})
        self.call("tipped", "tip", "success")
        self.call("customer", "customer", "success")
        assert self.call("cut", "statement", "success")["meta"]["next"]
        self.call("erased", "pay", "success", context={"user_id": "leaver"})
        self.facts["retired"] = self.calls.pop("erased")
        self.reach.run("audit", "erase", "leaver")
        assert self.clerk.call("refund", {"ref": "fortune"}).http == 403

    def leave_writes_in_doubt(self):
        self.services.failing |= {"lost", "lost-tip", "lost-block", "to-resolve", "resolved"}
        self.call("lost", "pay", "unknown")
        self.call("lost-tip", "tip", "unknown")
        self.call("lost-block", "block_card", "unknown")
        self.call("to-resolve", "pay", "unknown")
        resolved = self.call("resolved", "pay", "unknown")
        self.api("ada").post(f"/v1/tasks/{resolved['task_id']}/resolution", {"applied": True, "note": "In the ledger"})
        self.calls["resolved"]["envelope"] = self.clerk.task(resolved)
        # 0.1.0 let an idempotent write be repeated, and sent it with the first one's key.
        self.services.failing |= {"twice", "reserved", "paused-book"}
        self.call("twice", "block_card", "unknown")
        self.call("twice-again", "block_card", "unknown", {"ref": "twice"})
        self.call("reserved", "reserve", "unknown")
        run = self.call("paused", "trip", "running")
        wait_until(lambda: self.clerk.task(run)["meta"].get("waiting_for"), what="the run to pause")
        self.calls["paused"]["envelope"] = self.clerk.task(run)

    def leave_calls_waiting(self):
        held = self.call("held", "wire", "awaiting_approval", {"amount": AMOUNT})
        assert self.api("ben").post(f"/v1/approvals/{held['task_id']}/decision", {"approve": True}).http == 200
        self.call("held-read", "salaries", "awaiting_approval")
        self.call("abroad", "trip_abroad", "awaiting_approval")

    def leave_calls_queued(self):
        """They wait for the depot's only slot, and then for the depot to be resumed."""
        freed = threading.Event()
        self.services.server.on("POST", "/depot/ship", lambda _: freed.wait(100) and Answer(json={}))
        first = self.clerk.call("ship", {"ref": "first"}, background=True)
        wait_until(lambda: self.services.received("/depot/ship"))
        self.call("queued", "ship", "queued", **{"async": True})
        self.call("reserved-again", "reserve", "queued", {"ref": "reserved"}, **{"async": True})
        self.reach.run("pause", "--service", "depot", "--reason", "Stocktaking")
        freed.set()
        assert self.clerk.finished(first)["status"] == "success"

    def leave_messages_undelivered(self):
        self.call("undecided", "salaries", "awaiting_approval")
        self.call("called-back", "balance", "success", callback_url=f"{URL}/callback")
        [attempt, *_] = wait_until(lambda: self.services.received("/callback"), what="the callback")
        self.facts["callback_id"] = attempt.headers["webhook-id"]

    def stop(self):
        reach = self.reach
        while reach.programs:
            reach.programs.popitem()[1].stop()
        assert "Traceback" not in reach.logs(), reach.logs()
        home = Path(reach.variables["REACH_HOME"])
        self.facts |= {
            "master_key": reach.variables.get("REACH_MASTER_KEYS") or (home / "master.key").read_text().strip(),
            "checkpoint": reach.run("audit", "checkpoint").stdout,
            "manifest": reach.run("export").stdout,
            "history": [exact_json.loads(line) for line in reach.run("audit", "export").stdout.splitlines()],
        }
        # With no server running, this one's entry is left unsealed.
        self.keys["latest"] = reach.key("clerk")
        self.facts["stopped_at"] = int(time.time())


def make_data(checkout, target, cluster):
    with (
        tempfile.TemporaryDirectory() as scratch,
        run_services() as services,
        new_store(Path(scratch, "home"), cluster) as store,
        Installation(
            store, Path(scratch), [str(checkout / ".venv/bin/python"), transplant.__file__, str(checkout / "manage.py")]
        ) as reach,
    ):
        reach.variables |= {"REACH_TEST_FORWARD_TO": str(services.server.port), "PYTHONPATH": ""}
        facts = WorkingDay(reach, services).run()
        target.mkdir(parents=True)
        reach.run("backup", target / "reach.backup")
        # Only some versions of psql know these two lines of a dump.
        dump = store.database().dump()
        dump = re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump) if cluster else dump
        (target / "store.gz").write_bytes(gzip.compress(dump))
        (target / "facts.json.gz").write_bytes(gzip.compress(exact_json.dumps(facts)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the release, with its libraries installed in .venv")
    checkout = parser.parse_args().checkout.resolve()
    version = re.search(r'__version__ = "(.*)"', (checkout / "reach_base/__init__.py").read_text())[1]
    for database in ("sqlite", "postgres"):
        if not (target := RELEASES / version / database).exists():
            make_data(checkout, target, cluster=database == "postgres")
            print(f"Made {target}")


if __name__ == "__main__":
    main()
