"""Asking about one of each group of alike agents, users and tools gives what asking about all of them would."""

import os
import random
from contextlib import suppress
from itertools import product

from reach_base.problems import InvalidInput
from registry.models import Credential, EndUser, Grant, Rule
from registry.snapshot import current_snapshot
from routing.calls.gate.access_changes import access_changes
from routing.calls.gate.predictions import Verdict, predict
from routing.calls.request import CallRequest
from routing.policy.caller import Caller
from tests.support import cast
from tests.support.flows import step, tool, workflow

NOWHERE = "http://127.0.0.1:9"
AGENTS, USERS, SERVICES = ("a1", "a2", "a3"), ("u1", "u2", "u3"), ("s1", "s2")
TOOLS = ("t1", "t2", "t3", "t4")
SUBJECTS = (*AGENTS, "*", "type:bot", "user:u1", "user:u3", "group:g")
CONDITIONS = (
    *("params.n > 5", "user.level < 2", "agent.name == 'a1'", "user.id == 'u2'", "'g' in user.groups"),
    *("capability.name == 't1'", "capability['action'] == 'read' && params.n > 1", "agent.type == 'bot'"),
)


def random_tool(rng, name):
    route = {"service": rng.choice(SERVICES), "method": rng.choice(["GET", "POST"]), "path": "/"}
    settings = [{}] * 6 + [{"state": each} for each in ("draft", "disabled", "shadow")]
    settings += [{"requires_approval": True}, {"sensitivity": "restricted"}, {"permission_required": "x"}]
    return tool(name, endpoint_config=route, **rng.choice(settings))


def change_at_random(rng):
    service, subject = rng.choice(SERVICES), rng.choice(SUBJECTS)
    resource = rng.choice(["*/*", f"{service}/*", f"*/{rng.choice(TOOLS)}", "label:x", "*/t*"])
    rule = {"name": rng.choice("pq"), "capability": rng.choice(["*", "t1"]), "when": rng.choice(CONDITIONS)}
    user = {"user_id": rng.choice(USERS), "level": rng.choice([1, 3]), "groups": rng.choice([[], ["g"]])}
    agent = {"name": rng.choice(AGENTS), "type": rng.choice(["bot", "other"]), "requires_user": rng.random() < 0.2}
    rows = [*Grant.objects.exclude(subject="*"), *Rule.objects.all(), *EndUser.objects.all()]
    changes = [
        {
            "grants": [
                cast.grant(subject, rng.choice(["*", "read"]), resource, effect=rng.choice(["allow"] * 3 + ["deny"]))
            ]
        },
        {"rules": [rule | {"effect": rng.choice(["deny", "approve"])}]},
        {"end_users": [user | {"enabled": rng.random() < 0.8}]},
        {"agents": [agent | {"enabled": rng.random() < 0.9}]},
        {"capabilities": [random_tool(rng, rng.choice(TOOLS[:3]))]},
        {"services": [cast.http_service(service, NOWHERE, credentials_by=rng.choice(["shared", "agent", "user"]))]},
        {"credentials": [cast.shop_key(name=f"{service}-key", service=service, mapped_to=[subject])]},
        *[{"delete": rng.sample(rows, min(1, len(rows)))}] * 2,
        {"delete": list(Credential.objects.all()[:1])},
    ]
    with suppress(InvalidInput):  # Such as a mapping that does not suit its service.
        cast.configure(**rng.choice(changes))


def answer(snapshot, agent, user, name):
    found = predict(
        snapshot, Caller(snapshot.agents[agent]), CallRequest(name, {}, {"user_id": user}), params_known=False
    )
    asked = (found, *(each.prediction for each in found.all_steps()))
    return found.verdict, set() if found.verdict == Verdict.DENIED else {
        rule for each in asked for rule in each.open_rules
    }


def test_exactly_the_calls_whose_answer_changes_are_reported(store):
    rng, reported = random.Random(16), 0
    last = tool("t4", endpoint_config={"service": "s1", "path": "/"})
    cast.configure(
        services=[cast.http_service(name, NOWHERE) for name in SERVICES],
        capabilities=[*(random_tool(rng, name) for name in TOOLS[:3]), last],
        workflows=[workflow(step("t4"))],
        agents=[{"name": name} for name in AGENTS],
        grants=[cast.grant("*", "read", "*/*"), cast.grant("*", "execute", "workflow/*")],
    )
    for _ in range(int(os.environ.get("REACH_TEST_EXAMPLES", 60))):
        before = current_snapshot()
        change_at_random(rng)
        after = current_snapshot()
        changes = access_changes(before, after)
        reported += bool(changes)
        for agent, user, name in product(AGENTS, ("", "unlisted", *USERS), (*TOOLS, "flow")):
            old, new = answer(before, agent, user, name), answer(after, agent, user, name)
            said = {
                (each.transition.before, each.transition.after)
                for each in changes
                if agent in each.agents and name in each.tools
                if ((user in each.users.ids) != each.users.all_but if user else each.users.unnamed)
            }
            if old != new:
                assert (old[0], new[0]) in said, (agent, user, name, changes)
            # "Every end user" also takes in those who end up the same as the rest, and the disabled.
            if not user or after.user(user).enabled:
                assert {now for _, now in said} <= {new[0]}, (agent, user, name, changes)
            if user in ("", "unlisted"):
                assert bool(said) == (old != new), (agent, user, name, changes)
    assert reported > 10
