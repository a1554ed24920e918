"""What the gate says would happen is what happens."""

import os
import random
from collections import Counter

import pytest

from audit.models import Alert, Entry
from registry import pauses
from registry.models import Grant, Pause, Rule
from registry.snapshot import current_snapshot
from registry.snapshot.flows import PLAN
from routing.calls.gate.predictions import Verdict, predict
from routing.calls.models import Call
from routing.calls.request import CallRequest
from routing.policy.caller import Caller
from tests.support import cast
from tests.support.flows import define, sent, step, stock_shop, tool, undo, workflow
from tests.support.http_service import Answer
from tests.support.programs import wait_until

# `unit price` is shown to models as `unit_price`.
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "default": 1}, "unit price": {"type": "number"}, "tag": {"type": "string"}},
}
# The gate converts it to a number.
LONG_ID = "9007199254740993"
TOOLS = ("look", "pay", "ship")
CONDITIONS = ("params.n > 5", "params['unit price'] > 5", "user.level > 1", "user.level > 1 && params.n > 5")


def ask(name, params=None, agent="support", **context):
    snapshot = current_snapshot()
    request = CallRequest(name, params or {}, context)
    return predict(snapshot, Caller(snapshot.agents[agent]), request, params_known=params is not None)


def random_steps(rng):
    """A chain, since of two parallel steps that both fail either may be the first."""
    steps = []
    for name in "abc"[: rng.randint(1, 3)]:
        earlier = [each["id"] for each in steps]
        value = rng.choice(["${input.n}", "${input.n}", 2, 9, *(f"${{{each}.n}}" for each in earlier)])
        params = {"n": value, "unit price": 1, "tag": f"${{input.tag}}{name}"}
        options = [
            {"optional": True},
            {"when": "input.n > 5"},
            {"on_error": {"capability": "ship", "params": params}},
            {"for_each": [2, "${input.n}"], "params": params | {"n": "${item}", "tag": params["tag"] + "${item}"}},
            *({"when": f"{each} == null"} for each in earlier),
        ]
        extra = rng.choice(options) if rng.random() < 0.6 else {}
        steps.append(step(name, rng.choice(TOOLS), params, needs=earlier[-1:]) | extra)
    return steps


def configure_at_random(rng, url):
    def sometimes(*choices, chance=0.2):
        return [rng.choice(choices)] if rng.random() < chance else []

    def settings():
        return dict(
            sometimes(
                ("state", "shadow"),
                ("state", "disabled"),
                *[("requires_approval", True), ("state", "shadow")] * 2,
                chance=0.2,
            )
        )

    for stop in Pause.objects.all():
        pauses.resume(cast.HOST, stop.scope, stop.name)
    cast.configure(delete=[*Rule.objects.all(), *Grant.objects.exclude(subject="support", effect="allow")])
    inner = workflow(*random_steps(rng), name="inner", input_schema=SCHEMA)
    outer = random_steps(rng)
    outer[-1] |= dict(sometimes(("capability", "inner"), chance=0.3))
    cast.configure(
        # A secret is not sent to an address for which it was not entered.
        services=[cast.http_service("shop", url + "".join(sometimes("/moved", chance=0.1)))],
        capabilities=[
            tool(name, "GET" if name == "look" else "POST", input_schema=SCHEMA, **settings()) for name in TOOLS
        ],
        workflows=[inner, workflow(*outer, input_schema=SCHEMA, result="done", **settings())],
        end_users=[{"user_id": "u1", "level": 2, "groups": ["clerks"]}],
        grants=[
            cast.grant(resource="workflow/*"),
            *sometimes(cast.grant(resource="shop/ship", effect="deny"), cast.grant("group:clerks", "*", "shop/pay")),
        ],
        rules=[
            {"name": effect, "capability": rng.choice(TOOLS), "when": rng.choice(CONDITIONS), "effect": effect}
            for effect in ("approve", *sometimes("deny", chance=0.6))
        ],
    )
    for scope, name in sometimes(("writes", ""), ("agent", "support"), chance=0.15):
        pauses.pause(cast.HOST, scope, name)


def ending(support, reply, approver):
    """Approves whatever waits. Gives the error's code or else the status, and whether anything was approved."""
    approved = False
    while reply.http == 202:
        for request in approver.queue():
            approved |= approver.decide(request).http == 200
        reply = support.get(f"/v1/tasks/{reply['task_id']}", wait=1)
    return (reply["error"] or {}).get("code") or reply["status"], approved


def test_predictions_and_dry_runs_agree_with_real_calls(support, shop, approver):
    rng, seen, person = random.Random(int(os.environ.get("REACH_TEST_SEED", 16))), Counter(), approver()
    for method in ("GET", "POST"):
        shop.on(method, "*", Answer(json={"n": 7}))
    for round_number in range(int(os.environ.get("REACH_TEST_EXAMPLES", 15))):
        configure_at_random(rng, shop.url)
        for name in (rng.choice(TOOLS), "flow", "flow", PLAN):
            given = {"n": rng.choice([2, 2, 9] * 3 + [LONG_ID, "many"]), "tag": f"{round_number}-{seen.total()}"}
            given |= rng.choice([{"unit price": 1}, {"unit_price": 1}, {"unit_price": 9}])
            context = rng.choice([{}, {"user_id": "u1"}])
            params = {"steps": random_steps(rng), "input": given, "result": "done"} if name == PLAN else given
            entries, calls = Entry.objects.count(), Call.objects.count()
            found, vague = ask(name, params, **context), None if name == PLAN else ask(name, **context)
            assert (Entry.objects.count(), Call.objects.count()) == (entries, calls)

            path, body = ("/v1/plans", params) if name == PLAN else ("/v1/call", {"capability": name, "params": params})
            dry = support.post(path, body | {"context": context, "dry_run": True})
            real = support.post(path, body | {"context": context})
            outcome, approved = ending(support, real, person)
            wait_until(lambda: not Call.objects.filter(finished_at=None).exists())

            case = (round_number, name, params, context, found.verdict, found.reasons)
            assert (dry["error"] or {}).get("code", "") == found.code, case
            assert (dry.http if found.refusal else None) == (real.http if real.http >= 400 else None), case
            assert ("approval" in dry["meta"]) == bool(found.holds), case
            seen[found.verdict if found.is_certain else "uncertain"] += 1
            if found.failure and any(each.may_interfere or each.depends_on for each in found.all_steps()):
                assert outcome != "success", case  # An earlier step may have failed first.
            elif found.failure:
                assert outcome == found.code, case
            elif found.is_certain and outcome not in ("missing_value", "invalid_params", "degraded_input"):
                expected = "shadowed" if found.verdict == Verdict.SHADOWED else "success"
                assert (outcome, approved) == (expected, found.verdict == Verdict.HELD), case
            elif found.is_certain:
                assert any(each.depends_on for each in found.all_steps()), case  # A result was not fit for use.
            if vague and vague.is_certain and found.code not in ("invalid_params", "missing_value"):
                assert vague.verdict == found.verdict, case
    assert set(seen) == {*Verdict, "uncertain"} - {Verdict.SKIPPED, Verdict.NOT_RUN}, seen


@pytest.fixture
def capped(shop):
    stock_shop(shop)
    cast.configure(rules=[{"name": "cap", "capability": "pay", "when": "params.n > 5", "effect": "deny"}])


def test_a_dry_run_decides_the_steps_that_it_can_and_says_on_what_the_others_depend(support, shop, capped):
    define(
        step("look"),
        step("held", when="input.n > 1"),
        step("pay", params={"n": "${input.n}"}, compensate=undo()),
        step("again", "pay", {"n": "${look.n}"}, needs=["pay"]),
        step("ship", when="look.ready"),
    )

    def steps(n):
        reply = support.call("flow", {"n": n}, dry_run=True)
        return reply, {line["id"]: line for line in reply["meta"]["steps"]}

    reply, lines = steps(1)
    assert (reply["status"], lines["held"]["status"], lines["pay"]["status"]) == ("shadowed", "skipped", "allowed")
    assert (lines["again"]["depends_on"], lines["ship"]["conditional"]) == (["look"], True)
    assert steps(2)[0]["meta"]["approval"]["reasons"] == ["step held: held always needs approval"]
    reply, lines = steps(9)
    assert (reply.outcome, reply["error"]["step"]) == ((200, "failed", "denied_by_rule"), "pay")
    assert (lines["again"]["status"], sent(shop), Call.objects.count(), Alert.objects.count()) == ("not_run", [], 0, 0)


def test_a_step_waits_for_a_paused_service_where_a_call_is_refused(capped):
    define(step("look"))
    pauses.pause(cast.HOST, "service", "shop")

    call, run = ask("look", {}), ask("flow", {})

    assert (call.verdict, call.refusal.status, run.verdict, run.refusal) == (Verdict.PAUSED, 503, Verdict.PAUSED, None)


def test_without_parameters_only_the_rules_that_need_them_stay_open(capped):
    juniors = {"name": "juniors", "capability": "ship", "when": "user.level < 2 || params.n > 5", "effect": "deny"}
    cast.configure(rules=[juniors], end_users=[{"user_id": "senior", "level": 2}])

    assert (ask("ship").code, ask("look").is_certain) == ("denied_by_rule", True)
    assert [rule.name for rule in ask("ship", user_id="senior").open_rules] == ["juniors"]


def test_a_plan_that_copies_a_large_input_is_filled_in_only_so_far(capped):
    wide = step("ship", params={"text": "${input.text}"}, for_each=list(range(100)))

    lines = ask(PLAN, {"steps": [wide], "input": {"text": "x" * 500_000}}).steps

    assert (lines[0].depends_on, lines[-1].depends_on) == ((), ("input",))
