"""What callers see while one capability is edited, in each of the ways to do that, and while many are."""

import itertools
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import httpx

from benchmarks import orders
from benchmarks.imports import Timing, in_new_process, run_commands
from benchmarks.scale.comparison import TOOL
from benchmarks.tables import print_table
from benchmarks.traffic import steady
from tests.support.installation import REACH, outside_environment

# After an edit, the search index is rebuilt at the indexer's next turn.
AFTERMATH_SECONDS = 2
MANY = 1000
PASSWORD = "a benchmark's long password"
REVIEWS = "/admin/reviews/"


def apply_file(rig, path):
    """Not `Installation.apply`, whose patience is a test's."""
    environment = outside_environment() | rig.gateway.variables
    subprocess.run([*REACH, "apply", path], env=environment, stdout=subprocess.DEVNULL, check=True)


def timed_apply(rig, path):
    return in_new_process(run_commands, rig.gateway.variables, [("apply", path)])[0]


def written(rig, manifest):
    (path := rig.gateway.folder / "catalogue.json").write_text(json.dumps(manifest))
    return path


def client_of(rig, name):
    headers = {"Authorization": f"Bearer {rig.gateway.run('key', '--user', name).stdout.strip()}"}
    return httpx.Client(base_url=rig.gateway.url, headers=headers, trust_env=False, timeout=120)


def submit(client, path, **fields):
    reply = client.post(path, data={"csrfmiddlewaretoken": client.cookies["reach_csrf"], **fields})
    if not reply.is_redirect:
        raise SystemExit(f"{path} answered {reply.status_code}.")


def logged_in_admin(rig):
    link = re.search(r"/admin/set-password/\S+", rig.gateway.run("user", "admin", "--role", "admin").stdout)[0]
    admin = client_of(rig, "admin")
    submit(admin, admin.get(link, follow_redirects=True).url.path, new_password1=PASSWORD, new_password2=PASSWORD)
    submit(admin, "/admin/login/", username="admin", password=PASSWORD)
    return admin


def owner_of(rig, manifest, service_name):
    rig.gateway.run("user", "owner", "--role", "owner")
    service = next(each for each in manifest["services"] if each["name"] == service_name)
    service["team"] = "stock"
    rig.gateway.apply({"teams": [{"name": "stock", "members": ["owner"]}], "services": [service]})
    return client_of(rig, "owner")


def editors(rig, manifest):
    """Each prepares one edit of the last capability, and gives the function that makes it."""
    numbers, entry = itertools.count(), manifest["capabilities"][-1]
    admin, owner = logged_in_admin(rig), owner_of(rig, manifest, entry["endpoint_config"]["service"])

    def edited():
        number = next(numbers)
        entry.update(description=f"Look up the stock of branch {number}.", timeout_ms=5000 + number)
        return {"capabilities": [entry]}

    def many_edited():
        timeout, chosen = 5000 + next(numbers), manifest["capabilities"][-MANY:]
        for each in chosen:
            each["timeout_ms"] = timeout
        return partial(timed_apply, rig, written(rig, {"capabilities": chosen}))

    def proposed():
        entry["endpoint_config"]["path"] = f"/0/{{order_id}}/stock-{next(numbers)}"
        owner.post("/v1/admin/apply", json={"capabilities": [entry]}).raise_for_status()
        choice = re.search(r'name="chosen" value="([^"]+)"', admin.get(REVIEWS).text)[1]
        return partial(submit, admin, REVIEWS, chosen=choice, publish="")

    return {
        "The admin API": lambda: partial(admin.post, "/v1/admin/apply", json=edited()),
        "Publishing an owner's new path for it": proposed,
        "`reach apply` of that one": lambda: partial(timed_apply, rig, written(rig, edited())),
        "`reach apply` of all, with that one changed": lambda: (
            edited() and partial(timed_apply, rig, written(rig, manifest))
        ),
        f"`reach apply` of up to {MANY:,}, all changed": many_edited,
    }


def calls_during(rig, per_second, action):
    """The run, the seconds that the action took, and what it returned."""

    def act():
        time.sleep(0.5)
        started = time.perf_counter()
        result = action()
        seconds = time.perf_counter() - started
        time.sleep(AFTERMATH_SECONDS)
        return seconds, result

    with ThreadPoolExecutor(1) as thread:
        acting = thread.submit(act)
        run = steady(*orders.over_rest(rig.gateway.port, rig.key, TOOL), per_second, 600, until=acting.done)
        return run, *acting.result()


def edits(rig, manifest, options):
    ways = {"Nothing, for comparison": lambda: lambda: None} | editors(rig, manifest)
    name, measured = manifest["capabilities"][-1]["name"], {way: [] for way in ways}
    with rig.recording() as runs:
        for _ in range(options.rounds):
            for way, prepare in ways.items():
                measured[way].append(calls_during(rig, options.rate, prepare()))
                runs.append(measured[way][-1][0])
    if rig.value(f"SELECT version FROM registry_capability WHERE name = '{name}'") != 1 + options.rounds * (
        len(ways) - 1
    ):
        raise SystemExit("Not every edit was stored.")
    rows = []
    for way, rounds in measured.items():
        p50, p99, longest = ([run.percentile_ms(share) for run, *_ in rounds] for share in (0.5, 0.99, 1))
        figures = (median(1000 * seconds for _, seconds, _ in rounds), *map(median, (p50, p99, longest)), max(longest))
        failed = sum(len(run.failures) for run, *_ in rounds)
        timings = [(result.cpu, result.lock) for *_, result in rounds if isinstance(result, Timing)]
        command = [f"{1000 * median(each):,.0f} ms" for each in zip(*timings, strict=True)] or ["", ""]
        rows.append((way, *(f"{each:,.0f} ms" for each in figures), failed, *command))
    head = [f"One of {options.capabilities:,} is edited by", "The edit", "Calls' p50", "p99", "Longest call"]
    print_table([*head, "Longest in any round", "Failed", "The command's CPU", "Write lock held"], rows)
