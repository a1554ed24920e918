"""For the search benchmarks: public tool catalogues in a throwaway store, indexed as a server would index them."""

import atexit
import functools
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import django

if not os.environ.get("REACH_TEST_DATA"):
    sys.exit("Skipped: REACH_TEST_DATA must name a folder with routing/<set>/tools.jsonl and queries.jsonl.")
_home = tempfile.mkdtemp(prefix="reach-bench-")
atexit.register(shutil.rmtree, _home)
for _name in ("DATABASE_URL", "REDIS_URL", "REACH_MASTER_KEYS", "REACH_LLM_URL"):
    os.environ.pop(_name, None)
os.environ.update(REACH_HOME=_home, DJANGO_SETTINGS_MODULE="reach_site.settings")
django.setup()

from reach_base import exact_json  # noqa: E402
from reach_site.store import open_store  # noqa: E402
from registry.changes import apply_changes  # noqa: E402
from registry.manifests.files import items_of  # noqa: E402
from registry.roles import Author  # noqa: E402
from registry.snapshot import current_snapshot  # noqa: E402
from routing.policy.caller import Caller, TokenScope  # noqa: E402
from routing.search.listing import permitted  # noqa: E402
from routing.search.ranking.index import indexer  # noqa: E402
from routing.search.terms import spelled_out  # noqa: E402

SETS = ("toole", "bfcl", "seal", "acebench-zh")
_WRITES = frozenset(
    """add adjust apply assign book buy cancel change close configure control controller create creator delete deploy
    donate edit enroll execute initiate install make manage manager modify move pay place play post publish purchase
    register remove request reserve reset restore run save schedule scheduler send set share start stop submit transfer
    update upload""".split()  # noqa: SIM905
)

open_store()


def lines(name, file):
    path = Path(os.environ["REACH_TEST_DATA"], "routing", name, f"{file}.jsonl")
    return [exact_json.loads(line) for line in path.read_bytes().splitlines()]


def with_actions(tools):
    """The sets do not say which tools are reads. As an owner might, this goes by the verb in each name."""
    return [
        tool | {"action": "write" if _WRITES.intersection(spelled_out(tool["name"]).lower().split()) else "read"}
        for tool in tools
    ]


def register(tools):
    """Makes these the only tools. Nothing is ever sent to their service."""
    route = {"service": "any", "method": "POST", "path": "/"}
    manifest = {
        "services": [{"name": "any", "adapter": "http", "config": {"base_url": "http://127.0.0.1:9"}}],
        "capabilities": [tool | {"endpoint_config": route} for tool in tools],
        "agents": [{"name": "agent"}],
        "grants": [{"subject": "agent", "action": "*", "resource": "*/*"}],
    }
    apply_changes(Author.host(), list(items_of(manifest)), from_manifest=True, prune=True)
    while indexer.step():
        pass
    assert not indexer.problem, indexer.problem


def caller(names=None):
    """A task token narrows the catalogue to `names`."""
    scope = None if names is None else TokenScope("", "", frozenset(names))
    return Caller(current_snapshot().agents["agent"], token=scope)


def catalogue(names=None):
    return permitted(current_snapshot(), caller(names))


def sample(tools, size, needed, seed):
    """The names of `size` tools, among them the needed ones."""
    others = [tool["name"] for tool in tools if tool["name"] not in needed]
    return [*needed, *random.Random(seed).sample(others, max(size - len(needed), 0))]


def remember_encodings():
    """Most runs ask the same again. Not for timing."""
    register([])
    encoder = indexer.vectors.encoder
    encoder._tokens = functools.lru_cache(4096)(encoder._tokens)


def without_model():
    return patch.object(indexer, "problem", "switched off")
