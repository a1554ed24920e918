"""The time to work out who gains or loses access by a change, and to list an agent's tools, among many tools.

python -m benchmarks.access_previews [--tools 10000] [--agents 50] [--users 1000]
"""

import argparse
import os
import tempfile
import time

import django

from benchmarks.tables import print_machine, print_table, progress
from tests.support.installation import STORE_VARIABLES

A_SERVICE, GROUPS = 20, 10
NOWHERE = "http://127.0.0.1:9"


def register(options):
    """Each service is granted to one agent, and its writes to one group. Every agent may read everything."""
    from tests.support import cast

    services = [f"system-{number}" for number in range(max(1, options.tools // A_SERVICE))]
    grants = [cast.grant("*", "read", "*/*")]
    for number, name in enumerate(services):
        grants.append(cast.grant(f"agent-{number % options.agents}", "write", f"{name}/*"))
        grants.append(cast.grant(f"group:g{number % GROUPS}", "write", f"{name}/*"))
    cast.configure(
        services=[cast.http_service(name, NOWHERE) for name in ["shop", *services]],
        credentials=[cast.shop_key(name=f"{name}-key", service=name) for name in services],
        capabilities=[cast.query_order(), cast.refund_order()],
        agents=[{"name": f"agent-{number}"} for number in range(options.agents)],
        end_users=[
            {"user_id": f"u{n}", "groups": [f"g{n % GROUPS}"], "level": 1 + n % 3} for n in range(options.users)
        ],
        grants=grants,
    )
    copy_tools(options.tools, services)


def copy_tools(count, services):
    """Deals copies of the two registered tools to the services, as registering each would take minutes."""
    from registry.manifests.kinds import kind_of
    from registry.models import Capability, CapabilityVersion, Route, Service
    from registry.snapshot import refresh_everywhere

    patterns, ids = list(Route.objects.select_related("capability")), dict(Service.objects.values_list("name", "pk"))
    tools, routes = [], []
    for number in range(count):
        pattern = patterns[number % 2]
        tools.append(copy_of(pattern.capability, name=f"tool_{number}"))
        routes.append(copy_of(pattern, service_id=ids[services[number * len(services) // count]]))
    for route, tool in zip(routes, Capability.objects.bulk_create(tools), strict=True):
        route.capability_id = tool.pk
    Route.objects.bulk_create(routes)
    kind, first = kind_of(Capability), CapabilityVersion.objects.first()
    copies = kind.rows().filter(versions=None)
    CapabilityVersion.objects.bulk_create(
        copy_of(first, capability_id=row.pk, document=kind.document(row)) for row in copies
    )
    refresh_everywhere("benchmark")


def copy_of(row, **changes):
    columns = {field.attname: getattr(row, field.attname) for field in row._meta.concrete_fields}
    return type(row)(**columns | {"id": None} | changes)


def pages():
    from reach_base.pages.display import page_url
    from registry.models import Agent, Capability, EndUser, Grant, Rule, Service
    from tests.reach_site.console.visitor import url

    rule = {"name": "cap", "when": "params.amount > 500", "effect": "deny"}
    yield "A tool comes to need approval", url(Capability.objects.get(name="tool_1")), {"requires_approval": "True"}
    yield "A service chooses credentials by user", url(Service.objects.get(name="system-0")), {"credentials_by": "user"}
    yield "An end user is disabled", url(EndUser.objects.get(user_id="u1")), {"enabled": []}
    yield "An agent is deleted", url(Agent.objects.get(name="agent-1"), "delete"), None
    yield "Every agent's grant to read everything is deleted", url(Grant.objects.get(subject="*"), "delete"), None
    yield "A rule on every tool breaks half of them", page_url(Rule, "add"), rule
    yield "An agent's tools", "/admin/registry/agent/named/agent-1/", None


def measure():
    from tests.reach_site.console.visitor import Visitor

    admin = Visitor("ann", "admin")
    admin.read("/admin/access-check/")
    for title, path, changes in pages():
        form = changes and admin.open_form(path) | changes
        started = time.process_time()
        page = admin.post(path, form) if form else admin.get(path)
        seconds = time.process_time() - started
        assert "What this does to access" in page.text or "What it can and cannot do" in page.text, title
        yield title, f"{seconds:.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in (("--tools", 10_000), ("--agents", 50), ("--users", 1000)):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        for name in [name for name in os.environ if name.startswith(STORE_VARIABLES)]:
            del os.environ[name]
        os.environ.update(REACH_HOME=home, REACH_ENCODER="none", DJANGO_SETTINGS_MODULE="reach_site.settings")
        django.setup()
        from reach_site.store import open_store

        open_store()
        progress(f"Registering {options.tools:,} tools")
        register(options)
        print_machine("embedded")
        print_table(["Page", "CPU"], measure())


if __name__ == "__main__":
    main()
