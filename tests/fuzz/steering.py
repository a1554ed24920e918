"""Gives most generated requests the names of things that exist, and some of them a value that stores dislike."""

import copy
import json
import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from tests.fuzz.confinement import confined_call, confined_manifest
from tests.fuzz.world import CALLS, STEPS

AWKWARD_TEXTS = ["a\x00b", "\U0001f600" * 200, "%_\\'\"", "a\n", "x" * 5000, "٣", "0001-01-01", "9999-12-31", "9" * 30]
AWKWARD = {str: AWKWARD_TEXTS, int: [2**31, 2**63, -(2**63) - 1, 10**400, 1e308, 2.0]}
WORDS = ["where is order A1", "refund A1 by 5", "list orders"]
# The call that leaves a task in the state which each route is for.
TASK_FOR = {"decision": "refund_order", "cancel": "settle_order", "resolution": "pay_claim", "result": "list_orders"}
PLAIN_BODIES = {
    "call": {"capability": "refund_order", "params": CALLS["refund_order"], "allow_duplicate": True},
    "plans": {"steps": STEPS, "allow_duplicate": True},
    "route": {"query": WORDS[0]},
    "ask": {"query": WORDS[0]},
    "tokens": {},
    "decision": {"approve": True},
    "resolution": {"applied": False},
    "apply": {"end_users": [{}]},
}


class Steering:
    def __init__(self, site, seed):
        self._agent, self._url, self._unknown = site.agent, site.shop.url, site.unknown
        self._dice = random.Random(seed)
        self._visits = Counter()

    def note(self, case, status):
        # Some boundary cases go without the key, and so never reach their route.
        if status != 401:
            self._visits[case.method, case.path] += 1

    def steer(self, case):
        # A file's bytes are only stored.
        case.body = _read(case.body) if isinstance(case.body, bytes) and case.path != "/v1/files" else case.body
        case.query = dict(case.query or {})
        ending = case.path.rpartition("/")[2]
        visits = self._visits[case.method, case.path]
        if visits < (2 if "{task_id}" in case.path else 1):
            # Plain requests, so that each route's success, and then its 404, is checked whatever the seed.
            case.query, case.headers = {}, {}
            if ending == "files":
                case.body, case.media_type = b"%PDF", "application/octet-stream"
            if ending in PLAIN_BODIES:
                case.body, case.media_type = PLAIN_BODIES[ending], "application/json"
            if visits or ending == "resolution":
                case.path_parameters = {"task_id": "0" * 32 if visits else self._unknown["task_id"]}
            else:
                self._name_a_task(case, TASK_FOR.get(ending, "query_order"))
        elif self._dice.random() < 0.75:
            self._name_a_task(
                case, self._dice.choice([self._dice.choice(list(CALLS)), TASK_FOR.get(ending, "add_note")])
            )
            self._make_plausible(case)
            if self._dice.random() < 0.4:
                self._spoil(case)
        if "{id}" in case.path:
            self._name_a_file(case, exists=not visits or (visits > 1 and self._dice.random() < 0.5))
        if ending == "export":
            # Hundreds of exports of the whole history would take most of a deep run.
            case.query.setdefault("since", (datetime.now(UTC) - timedelta(seconds=3)).isoformat())
        # Last, so that nothing above can undo it.
        confine = confined_manifest if case.path == "/v1/admin/apply" else confined_call
        case.body = confine(case.body, self._url)

    def _name_a_task(self, case, name):
        if "{task_id}" not in case.path:
            return
        made = self._agent.call(name, CALLS[name], allow_duplicate=True)
        case.path_parameters = {"task_id": made["task_id"] or "0" * 32}
        if "wait" in case.query:
            case.query["wait"] = 0.01
        if "cursor" in case.query and (following := made["meta"].get("next")):
            case.query["cursor"] = following.rpartition("=")[2]

    def _name_a_file(self, case, exists):
        if not exists:
            case.path_parameters = {"id": "a"} | dict(case.path_parameters or {})
            return
        file = self._agent.post("/v1/files", self._dice.randbytes(8))["file"]
        case.path_parameters = {"id": file}
        if "{task_id}" in case.path:
            waiting = self._agent.call("file_claim", {"scan": {"encoding": "base64", "data": file}})
            case.path_parameters["task_id"] = waiting["task_id"] or "0" * 32

    def _make_plausible(self, case):
        case.query = self._few_of(case.query)
        if not isinstance(body := case.body, dict):
            return
        # Or the first write that waits would have the rest refused as its duplicates.
        again = {"allow_duplicate": True} if self._dice.random() < 0.8 else {}
        match case.path:
            case "/v1/call":
                name, params = self._dice.choice(list(CALLS.items()))
                case.body = self._few_of(body) | again | {"capability": name} | ({"params": params} if params else {})
            case "/v1/plans":
                case.body = self._few_of(body) | again | {"steps": STEPS[: self._dice.randint(1, 2)]}
            case "/v1/ask" | "/v1/route":
                case.body = self._few_of(body) | {"query": self._dice.choice(WORDS)}
            case "/v1/admin/apply":
                sections = self._few_of(body).items()
                case.body = {name: self._one_entry(item) if isinstance(item, list) else item for name, item in sections}

    def _one_entry(self, entries):
        return [self._few_of(entry) for entry in entries if isinstance(entry, dict)][:1] or [{}]

    def _few_of(self, fields):
        """With many generated fields, one of them is nearly always refused before the others are used."""
        return dict(self._dice.sample(list(fields.items()), min(len(fields), self._dice.randint(1, 3))))

    def _spoil(self, case):
        case.body = copy.deepcopy(case.body)
        if places := list(_leaves(case.body)):
            holder, key = self._dice.choice(places)
            holder[key] = self._dice.choice(AWKWARD[type(holder[key])])
        elif case.query:
            case.query[self._dice.choice(list(case.query))] = self._dice.choice(AWKWARD_TEXTS)
        elif case.path_parameters:
            case.path_parameters = dict.fromkeys(case.path_parameters, quote(self._dice.choice(AWKWARD_TEXTS)))


def _read(body):
    """Raw bytes that happen to be JSON must be confined too."""
    with suppress(ValueError):
        return json.loads(body)
    return body


def _leaves(value):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from [(value, key)] if type(child) in AWKWARD else _leaves(child)
