"""Claims are killed before, inside and after each step and each compensation, all by one SIGKILL."""

import sys
import threading
import time
from collections import Counter

import redis

from tests.support import cast
from tests.support import installation as installing
from tests.support.api import Api
from tests.support.flows import step, tool, workflow
from tests.support.http_service import Answer, run_http_service
from tests.support.programs import wait_until

READS, WRITES, UNDOS = ["customer", "order"], ["open", "pay", "close"], ["reverse", "drop"]
# Committed but not claimed; marked but not sent; at the service; answered but not stored; stored but not followed up.
POINTS = ["queued", "marked", "inside", "answered", "ended"]
TRACES = [f"{point}:{name}:ok" for point in POINTS for name in READS + WRITES]
TRACES += [f"{point}:{name}:fails" for point in POINTS for name in UNDOS]
# This one kills its own process, in the transaction that makes the payout's call.
LAST = "uncommitted:pay:ok"


def manifest(url):
    claim = {"claim": "${input.claim}"}
    steps = [
        *(step(name, params=claim) for name in READS),
        step("open", params=claim, needs=READS, compensate={"capability": "drop", "params": claim}),
        step("pay", params=claim, needs=["open"], compensate={"capability": "reverse", "params": claim}),
        step("close", params=claim, needs=["pay"]),
    ]
    tools = [tool(name, "GET" if name in READS else "POST", timeout_ms=120_000) for name in READS + WRITES + UNDOS]
    tools = [each | {"requires_approval": each["name"] == "pay"} for each in tools]
    return cast.shop_manifest(url) | {
        "capabilities": tools,
        "workflows": [workflow(*steps, name="claim", timeout_ms=120_000)],
        "grants": [cast.grant(resource="*/*")],
    }


def start_up(installation):
    """Without a cluster's beat, which recovery must not need."""
    installation.start_server()
    if installation.store.redis:
        installation.start_worker()


class Insurer:
    def __init__(self, folder):
        self.received, self.killed, self._folder = [], threading.Event(), folder

    def __call__(self, request):
        name, claim = request.path[1:], request.headers["X-Trace-Id"]
        self.received.append((claim, name))
        if claim.startswith(f"inside:{name}:"):
            (self._folder / f"{claim}.reached").touch()
            self.killed.wait(120)
        return Answer(json={}, status=422 if name == "close" and claim.endswith("fails") else 200)


def test_killed_at_any_point_a_claim_ends_or_pauses_and_pays_at_most_once(installation, monkeypatch):
    insurer = Insurer(installation.folder)
    installation.variables |= {"REACH_LEASE_SECONDS": "4", "PYTHONPATH": str(installing.CHECKOUT)}
    with run_http_service() as service:
        service.on("*", "*", insurer)
        installation.apply(manifest(service.url))
        installation.run("user", "ann", "--role", "admin")
        agent = Api(installation.url, installation.key("support"))
        person = Api(installation.url, installation.run("key", "--user", "ann").stdout.strip())

        def start(trace):
            return agent.call("claim", {"claim": trace}, trace_id=trace, background=True)

        def approve_until(condition):
            def approve():
                for (task_id,) in installation.rows(
                    "SELECT task_id FROM calls_call WHERE status = 'awaiting_approval'"
                ):
                    assert person.post(f"/v1/approvals/{task_id}/decision", {"approve": True}).http == 200
                time.sleep(0.2)  # Each look opens a connection.
                return condition()

            wait_until(approve, 90)

        def reached():
            return {path.stem for path in installation.folder.glob("*.reached")}

        with monkeypatch.context() as patch:
            patch.setattr(installing, "REACH", [sys.executable, "-m", "tests.support.stalling"])
            start_up(installation)
        runs = {trace: start(trace) for trace in TRACES}
        approve_until(lambda: reached() == set(TRACES))
        runs[LAST] = start(LAST)
        wait_until(lambda: LAST in reached())
        installation.kill()
        insurer.killed.set()
        before = set(installation.rows("SELECT trace_id, capability FROM calls_call WHERE status = 'success'"))
        if installation.store.redis:
            redis.Redis.from_url(installation.store.redis.url).flushall()

        start_up(installation)
        busy = "SELECT 1 FROM calls_call WHERE finished_at IS NULL AND waits_for <> 'check'"
        approve_until(lambda: not installation.rows(busy))

        paused = {trace: now for trace, run in runs.items() if (now := agent.task(run)).http == 202}
        in_doubt = {
            trace for trace in TRACES if trace.split(":")[0] in POINTS[1:4] and trace.split(":")[1] not in READS
        }
        assert set(paused) == in_doubt
        for trace, run in paused.items():
            (wait,), (point, name, _) = run["meta"]["waiting_for"], trace.split(":")
            applied = (trace, name) in insurer.received
            assert (wait["needs"], applied) == ("resolution", point != "marked")
            assert person.post(f"/v1/tasks/{wait['task_id']}/resolution", {"applied": applied}).http == 200
        approve_until(lambda: not installation.rows("SELECT 1 FROM calls_call WHERE finished_at IS NULL"))

    times = Counter(insurer.received)
    assert all(count == 1 for (trace, name), count in times.items() if name not in READS or (trace, name) in before)
    for trace, run in runs.items():
        point, name, ending = trace.split(":")
        never_sent = name if point == "marked" and name not in READS else None
        if ending == "fails":
            expected = [each for each in WRITES + UNDOS if each != never_sent]
        elif never_sent:
            done = WRITES[: WRITES.index(name)]
            expected = done + UNDOS[len(UNDOS) - len(done) :]
        else:
            expected = WRITES
        assert [each for claim, each in insurer.received if claim == trace and each not in READS] == expected, trace
        assert agent.task(run)["status"] == ("success" if expected == WRITES else "failed"), trace
    assert "Traceback" not in installation.logs()
