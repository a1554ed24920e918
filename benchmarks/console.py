"""The console's pages with many tools against few. Two stores take turns at each page, so that noise falls on both.

python -m benchmarks.console [--sizes 100 10000] [--databases sqlite postgresql]
"""

import argparse
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from unittest.mock import patch

import django

from benchmarks import history_store
from benchmarks.access_previews import A_SERVICE, NOWHERE, copy_of, copy_tools
from benchmarks.history import DATABASES
from benchmarks.tables import print_machine, print_table, progress, verdict
from tests.support.installation import STORE_VARIABLES, new_store

RUNS, TARGET = 15, 2
# The small store still fills a page of every list, or the ratio would be that of the rows drawn.
LIST_PAGE = 50
CALLS_A_TOOL, TOOLS_A_CHANGE = 10, 10
PEOPLE = {"admin": "ann", "owner": "olga"}
OPENED = "tool_1"
# Each with its address, some text that it must show, and who opens it.
PAGES = {
    "Home": ("/admin/", "Busiest capabilities", PEOPLE),
    "Capabilities": ("/admin/registry/capability/", "tool_0", PEOPLE),
    "Services": ("/admin/registry/service/", "system-0", PEOPLE),
    "Grants": ("/admin/registry/grant/", "agent-0", ["admin"]),
    "Calls": ("/admin/calls/call/", "tool_", ["admin"]),
    "Proposals": ("/admin/registry/proposal/", "tool_", PEOPLE),
    "Review queue": ("/admin/reviews/", "Publish ticked", ["admin"]),
    "Catalogue": ("/admin/catalogue/", "tool_0", PEOPLE),
    "Catalogue, searched": ("/admin/catalogue/?q=money+back", "tool_", PEOPLE),
    "A tool's page": (f"/admin/registry/capability/named/{OPENED}/", "tool-line", PEOPLE),
}


def fill_store(variables, size):
    for name in [name for name in os.environ if name.startswith(STORE_VARIABLES)]:
        del os.environ[name]
    os.environ.update(variables, DJANGO_SETTINGS_MODULE="reach_site.settings")
    django.setup()
    from reach_site.store import open_store
    from routing.search.ranking.index import indexer

    open_store()
    register(size)
    add_calls(size)
    history_store.settle()
    while indexer.step():
        pass


def register(size):
    """The owner's team has every service, and has sent changes for review. Each tool has a grant of its own."""
    from registry.manifests.kinds import KINDS
    from registry.models import Grant, Route
    from registry.roles import Author
    from registry.snapshot import refresh_everywhere
    from tests.support import cast

    services = [f"system-{number}" for number in range(max(LIST_PAGE, size // A_SERVICE))]
    agents, owner = history_store.AGENTS, cast.person(PEOPLE["owner"], "owner")
    cast.configure(
        teams=[{"name": "care", "members": [owner.username]}],
        services=[cast.http_service(name, NOWHERE, team="care") for name in ["shop", *services]],
        credentials=[cast.shop_key(name=f"{name}-key", service=name) for name in services],
        capabilities=[cast.query_order(), cast.refund_order()],
        agents=[{"name": name} for name in agents],
        grants=[cast.grant(agents[0], "*", "shop/*")],
    )
    copy_tools(size, services)
    pattern, routes = Grant.objects.get(), Route.objects.values_list("service__name", "capability__name")
    Grant.objects.bulk_create(
        copy_of(pattern, subject=agents[number % len(agents)], resource="/".join(route))
        for number, route in enumerate(routes)
    )
    refresh_everywhere("benchmark")
    tools = KINDS["capabilities"]
    changed = tools.rows().filter(name__startswith="tool_")[: max(LIST_PAGE, size // TOOLS_A_CHANGE)]
    cast.configure(Author.of(owner), capabilities=[tools.document(row) | {"retries": 9} for row in changed])


def add_calls(size):
    """A day holds as many calls at each size, spread over all the tools. A larger store has more days.

    The last day's are in the history, as are those of the tool whose page is opened. The rest are only counted.
    """
    from django.db import transaction

    from audit.history import followers, sealing
    from audit.history.entries import insert, prepare
    from audit.models import Entry
    from registry.models import Route, Service
    from routing.calls.models import Call
    from routing.monitoring.statistics import count_entries

    chance, now, a_day = random.Random(size), datetime.now(UTC), history_store.ENTRIES_A_DAY
    routes = list(Route.objects.values_list("capability__name", "service__name"))
    count, calls, recorded, counted = max(a_day, size * CALLS_A_TOOL), [], [], []
    unread = dict.fromkeys(("agent_id", "key_id", "capability_version", "timeout_ms", "is_write", "idempotent"), 1)
    for number in range(count):
        (tool, service), at = chance.choice(routes), now - timedelta(days=(count - number) / a_day)
        if number % (count // LIST_PAGE) == 0:
            tool, service = OPENED, dict(routes)[OPENED]
        shared = {"agent": chance.choice(history_store.AGENTS), "capability": tool, "service": service}
        shared |= {"status": "success", "task_id": f"{int(at.timestamp() * 1000):012x}{number:020x}", "attempts": 1}
        calls.append(Call(created_at=at, finished_at=at, expires_at=at, **shared, **unread))
        fields = shared | {"duration_ms": chance.randrange(20, 900), "summary": {}}
        if tool == OPENED or count - number <= a_day:
            with patch("django.utils.timezone.now", return_value=at):
                recorded.append(prepare(Entry.Kind.CALL, **fields))
        else:
            counted.append(Entry(kind=Entry.Kind.CALL, at=at, **fields))
    with transaction.atomic():
        Service.objects.update(created_at=calls[0].created_at - timedelta(days=1))
        Call.objects.bulk_create(calls, batch_size=1000)
        count_entries(counted)
        for entry in recorded:
            insert(entry)
    sealing.seal()
    followers.catch_up()


@cache
def visitor(role):
    from tests.reach_site.console.visitor import Visitor

    return Visitor(PEOPLE[role], role)


def time_page(title, role):
    (path, expected, _roles), person = PAGES[title], visitor(role)
    started = time.perf_counter()
    page = person.get(path, follow=True)
    milliseconds = (time.perf_counter() - started) * 1000
    assert page.status_code == 200 and expected in page.text, (title, role, page.status_code)
    return milliseconds


def measure(database, sizes):
    with ExitStack() as stack:
        progress(f"Filling {DATABASES[database]} with {sizes[0]:,} tools, and with {sizes[1]:,}")
        stores = []
        for size in sizes:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            variables = stack.enter_context(new_store(folder, database == "postgresql")).variables
            stores.append(stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))))
            stores[-1].submit(fill_store, variables, size).result()
        for title, (*_, roles) in PAGES.items():
            for role in roles:
                turns = [[store.submit(time_page, title, role).result() for store in stores] for _ in range(RUNS)]
                few, many = map(statistics.median, zip(*turns, strict=True))
                figures = f"{few:.0f}", f"{many:.0f}", f"{many / few:.2f}", verdict(many / few <= TARGET)
                yield DATABASES[database], title, role, *figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs=2, default=[100, 10_000], metavar=("FEW", "MANY"))
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=list(DATABASES))
    options = parser.parse_args()
    print_machine()
    head = ["Database", "Page", "As", *(f"{size:,} tools (ms)" for size in options.sizes), "Ratio", f"Within {TARGET}"]
    print_table(head, (row for database in options.databases for row in measure(database, options.sizes)), labels=3)


if __name__ == "__main__":
    main()
