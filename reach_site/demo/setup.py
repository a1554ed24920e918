"""Registers the shop and its people in a fresh home."""

import secrets
import shlex
from dataclasses import dataclass
from decimal import Decimal
from importlib.resources import files
from typing import Any

from django.conf import settings
from django.contrib.auth.hashers import make_password

from reach_base import exact_json, exact_yaml
from reach_site.demo.shop import System
from registry.access.keys import create_key
from registry.access.people import add_role
from registry.changes import apply_changes
from registry.manifests.files import items_of
from registry.models import Agent, Person
from registry.roles import Author, Role
from registry.snapshot import current_snapshot
from routing.calls.gate import submit
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CallRequest


@dataclass(frozen=True)
class Demo:
    agent_key: str
    password: str
    stock_api_url: str


def install(systems: dict[str, System]) -> Demo:
    """Register the shop's systems, an agent and a person for each role."""
    author, password = Author.host(), secrets.token_hex(6)
    for role in Role.values:
        add_role(author, role, role)
    Person.objects.update(password=make_password(password))
    (manifest,) = exact_yaml.load_all(files(__package__).joinpath("shop.yaml").read_bytes())
    for service in manifest["services"]:
        service["config"] = dict.fromkeys(service["config"], systems[service["name"]].url)
    for credential in manifest["credentials"]:
        credential["secret"] = systems[credential["service"]].secret
    (workflows,) = exact_yaml.load_all(files(__package__).joinpath("workflows.yaml").read_bytes())
    apply_changes(author, [*items_of(manifest), *items_of(workflows)])
    key = create_key(author, Agent.objects.get(name="support"))
    _fill_queue(key)
    return Demo(key, password, systems["stock-api"].url)


def _fill_queue(key: str) -> None:
    """Make real calls, which leave a refund and a deletion waiting for approval."""
    snapshot = current_snapshot()
    caller = authenticate(snapshot, key)
    complaint = {"user_id": "clerk-7", "purpose": "damaged_delivery"}
    erasure = {"user_id": "supervisor-2", "purpose": "erasure_request"}
    refund = {"order_id": "A1003", "amount": Decimal("320.50")}
    for request in (
        CallRequest("query_order", {"order_id": "A1003"}, complaint, trace_id="ticket-311"),
        CallRequest("refund_order", refund, complaint, trace_id="ticket-311"),
        CallRequest("delete_customer", {"customer_id": "C-58"}, erasure),
    ):
        submit(snapshot, caller, request)


def welcome(demo: Demo, url: str) -> str:
    """The text that `reach demo` prints."""
    login = f"-H 'Authorization: Bearer {demo.agent_key}'"

    def curl(capability: str, **fields: Any) -> str:
        body = shlex.quote(exact_json.dumps_text({"capability": capability, **fields}))
        return f"  curl -s {url}/v1/call {login} -d {body}"

    return f"""
The Agent-Reach demo is running. Ctrl-C stops it and deletes its data ({settings.REACH_HOME}).

  Console   {url}/admin/
  Logins    {", ".join(Role.values)}
  Password  {demo.password}
  API       {url}/v1/docs

To follow docs/quickstart.md and the manual's other samples, paste this into a second terminal:

  export URL={shlex.quote(url)} KEY={demo.agent_key} DEMO={shlex.quote(str(settings.REACH_HOME))}

Look up an order as the agent "support":

{curl("query_order", params={"order_id": "A1001"})}

Ask for a refund (a rule denies more than 5000). Poll with its task_id, and approve it in the console as "approver":

{curl("refund_order", params={"order_id": "A1001", "amount": 10})}
  curl -s '{url}/v1/tasks/TASK_ID?wait=55' {login}

Ask for stock, switch the stock API off, and ask again. The answer is the same, and meta.service shows that it has
failed over from HTTP to SQL:

{curl("stock_level", params={"sku": "KETTLE-1"})}
  curl -s -X POST {demo.stock_api_url}/switch/off

Run a workflow: an order, then its parcel. Then a claim, whose payout waits for "approver". The step after it fails
for order A1002, so the payout is recalled; with A1001 it succeeds. "admin" can watch under Workflows, Runs:

{curl("follow_up_order", params={"order_id": "A1001"})}
{curl("settle_claim", params={"customer_id": "C-17", "order_id": "A1002", "amount": 20})}

Export every customer during a routine enquiry. It is refused, and "admin" finds an alert:

{curl("export_customers", context={"user_id": "clerk-7", "purpose": "order_enquiry"})}
"""
