"""Registers the shop and its people in a fresh home."""

import secrets
import shlex
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from django.conf import settings
from django.contrib.auth.hashers import make_password

from reach_base import exact_json, exact_yaml
from reach_site.demo.shop import System
from registry.author import Author
from registry.changes import apply_changes
from registry.keys import create_key
from registry.manifests import items_of
from registry.models import Agent, Person
from registry.people import add_role
from registry.roles import Role


@dataclass(frozen=True)
class Demo:
    agent_key: str
    password: str


def install(systems: dict[str, System]) -> Demo:
    author, password = Author.host(), secrets.token_hex(6)
    for role in Role.values:
        add_role(author, role, role)
    Person.objects.update(password=make_password(password))
    (manifest,) = exact_yaml.load_all(files(__package__).joinpath("shop.yaml").read_bytes())
    for service in manifest["services"]:
        service["config"] = {"url" if service["adapter"] == "sql" else "base_url": systems[service["name"]].url}
    for credential in manifest["credentials"]:
        credential["secret"] = systems[credential["service"]].secret
    apply_changes(author, list(items_of(manifest)))
    return Demo(create_key(author, Agent.objects.get(name="support")), password)


def welcome(demo: Demo, url: str) -> str:
    def curl(capability: str, **params: Any) -> str:
        body = shlex.quote(exact_json.dumps_text({"capability": capability, "params": params}))
        return f"  curl -s {url}/v1/call -H 'Authorization: Bearer {demo.agent_key}' -d {body}"

    return f"""
The Agent-Reach demo is running. Ctrl-C stops it and deletes its data ({settings.REACH_HOME}).

  Console   {url}/admin/
  Logins    {", ".join(Role.values)}
  Password  {demo.password}
  API       {url}/v1/docs

Look up an order as the agent "support":

{curl("query_order", order_id="A1001")}

Refund a part of it:

{curl("refund_order", order_id="A1001", amount=10)}

Try something it has no grant for, then find the refusal in the console's history:

{curl("adjust_stock", sku="LAMP-2", units=-1)}
"""
