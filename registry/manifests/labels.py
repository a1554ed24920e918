"""What the console calls the fields of a service, a credential and a tool, in forms and in differences alike.

Each table is laid over the schema of the same shape. `x-` keywords are read by `admin/fields.py` and `admin/nested.py`.
"""

from collections.abc import Iterable
from typing import Any

from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from reach_base.schemas import object_schema
from registry.adapters.base import Adapter
from registry.manifests.kinds.base import Document, Kind
from registry.manifests.kinds.resilience import ROUTE_OPTIONS
from registry.models import Action, Capability, Credential, Sensitivity


def _titled(title: Any, description: Any = "", **properties: Document) -> Document:
    return {"title": title, "description": description} | ({"properties": properties} if properties else {})


# A group that is filled in or left out as a whole, and so is not spread over several rows of a form.
_WHOLE = {"x-whole": True}
_RATE_LIMIT = _titled(
    _("Rate limit"),
    capacity=_titled(_("Burst"), _("How many calls may come at once. Left blank, there is no limit.")),
    refill_per_sec=_titled(_("Calls a second"), _("After a burst.")),
)
_MASK = {"field": _titled(_("Field")), "pattern": _titled(_("Pattern")), "preset": _titled(_("Kind of data"))}
_TRIGGER = {
    "keywords": _titled(_("Words"), _("A request must have all of them.")),
    "pattern": _titled(_("Pattern"), _("A regular expression. A named group fills in that parameter.")),
}
_TOOL = {
    "description": _titled(_("Description"), _("What it does, when to use it, when not to, and what it changes.")),
    "action": _titled(_("Kind of call"), _("A write needs a grant to write, and is never sent twice."))
    | {"x-labels": dict(Action.choices)},
    "sensitivity": _titled(_("Sensitivity"), _("Financial and restricted calls wait for approval."))
    | {"x-labels": dict(Sensitivity.choices)},
    "tags": _titled(_("Tags")),
    "examples": _titled(_("Example requests"), _("What a user might ask, one a line.")),
    "triggers": _titled(_("Direct routing"), _("Requests that go straight to this tool."))
    | {"items": {"properties": _TRIGGER}},
    "visibility": _titled(_("Found in the catalogue by"), _("Grants alone decide which agents may call it."))
    | {"x-labels": dict(Capability.Visibility.choices)},
    "input_schema": _titled(_("Parameters")),
    "send_defaults": _titled(_("Send defaults"), _("Choose No if the service applies its own.")),
    "endpoint_config": _titled(_("Endpoint")),
    "permission_required": _titled(_("Label for grants"), _("Lets one grant cover every tool with this label.")),
    "idempotent": _titled(_("Safe to send twice"), _("Only if sending the same write twice does no harm.")),
    "timeout_ms": _titled(_("Timeout (ms)"), _("For all attempts together.")),
    "retries": _titled(_("Retries"), _("After a system error, and only where that is safe.")),
    "rename": _titled(_("Rename"), _("The service's name, then the new one. Everything else here uses the new one.")),
    "output_schema": _titled(_("Fields of the reply")),
    "mask": _titled(_("Hidden")) | {"items": {"properties": _MASK}},
    "summary_fields": _titled(_("Keep only"), _("One field a line. Left blank, all are kept.")),
    "summary_template": _titled(_("Summary line"), _("Such as: Order {id} is {status}, with {#items} items.")),
    "max_output_size": _titled(_("Size limit (bytes)"), _("A longer result is cut, and says how to get the rest.")),
    "purposes": _titled(_("Purposes"), _("A call with another purpose, or none, scores a higher risk.")),
    "requires_approval": _titled(_("Needs approval"), _("Automatic: for deletions, and financial or restricted data."))
    | {"x-labels": {"true": _("Always"), "false": _("Waived")}},
    "approval_expires_sec": _titled(_("Approval expires after (s)"), _("Left blank, the gateway's setting applies.")),
    "rate_limit": _RATE_LIMIT,
    "adaptive_timeout": _titled(
        _("Adaptive timeout"),
        min_ms=_titled(_("Shortest (ms)"), _("For reads: cuts a slow attempt short, and retries.")),
        max_ms=_titled(_("Longest (ms)")),
    ),
    "retry_later_sec": _titled(_("Retry later after (s)"), _("For background calls that have run out of retries.")),
    "fallback": _titled(
        _("Fallback"),
        _("For reads, when every route has failed. Give one of the two."),
        capability=_titled(_("Another tool")),
        value=_titled(_("A fixed result")),
    )
    | _WHOLE,
    "repeat_window_sec": _titled(
        _("Refuse repeats for (s)"), _("For writes over MCP, after a success. Blank is 300, and 0 switches this off.")
    ),
    "cost": _titled(_("Cost"), _("A number that agents see beside the tool, in a unit of your choosing.")),
}
_SERVICE = {
    "config": _titled(_("Settings")),
    "credentials_by": _titled(_("Choice of credential")),
    "rate_limit": _RATE_LIMIT,
    "limits": _titled(
        _("Calls at once"), running=_titled(_("Running")), waiting=_titled(_("Waiting")), queued=_titled(_("Queued"))
    ),
    "health_check": _titled(
        _("Health check"),
        _("Asks the service now and then whether it is up. A database needs no path."),
        path=_titled(_("Path"), _("Such as /healthz.")),
        interval_sec=_titled(_("Every (s)")),
    )
    | _WHOLE,
}
CREDENTIAL_TYPES = {
    "api_key": _("API key"),
    "bearer": _("Bearer token"),
    "basic": _("User name and password"),
    "oauth2": _("OAuth 2"),
    "hmac": _("HMAC signature"),
    "mtls": _("Client certificate"),
    "ssh_key": _("SSH key"),
    "proxy": _("Login to the proxy"),
    "wsse": _("WS-Security"),
    "soap_header": _("SOAP header"),
}
_CREDENTIAL = {
    "config": _titled(_("Settings")),
    "type": _titled(_("Type")) | {"x-labels": CREDENTIAL_TYPES},
    "access": _titled(_("May be used for")) | {"x-labels": dict(Credential.Access.choices)},
    "expires_at": _titled(_("Expires"), _("Such as 2030-06-30, in UTC. An alert is raised 14 days before.")),
}
_ROUTE = {
    "service": _titled(_("Service")),
    "params": _titled(_("Placing of parameters")),
    "priority": _titled(_("Priority"), _("Among several routes, lower is tried first. Blank goes by their order.")),
    "success_when": _titled(_("Succeeded when"), _("Such as result.code == 0. If false, the service has refused.")),
    "fault_when": _titled(_("Broken when"), _("A condition on the reply. If true, the service has failed.")),
    "job": _titled(
        _("Job"),
        _("For a service that answers with a job to ask after."),
        poll=_titled(_("How to ask"), _("Over HTTP, leave this and the values blank to ask at the reply's Location.")),
        params=_titled(_("Values from the first reply"), _("Each one's name, and where it is, such as job.id.")),
        done_when=_titled(_("Done when"), _("Such as result.status == 'done'.")),
        failed_when=_titled(_("Failed when")),
        interval_sec=_titled(_("Ask every (s)")),
        timeout_sec=_titled(_("Give up after (s)")),
    )
    | _WHOLE,
}
_SECTIONS = {"capabilities": _TOOL, "workflows": _TOOL, "services": _SERVICE, "credentials": _CREDENTIAL}

TYPES = {
    "string": _("Text"),
    "number": _("Number"),
    "integer": _("Whole number"),
    "boolean": _("True or false"),
    "array": _("List"),
    "object": _("Group of fields"),
    "null": _("Nothing"),
}
# The keywords of a tool's own schemas.
KEYWORDS = {
    "type": _("Type"),
    "enum": _("Choices"),
    "const": _("Always"),
    "minimum": _("At least"),
    "maximum": _("At most"),
    "exclusiveMinimum": _("More than"),
    "exclusiveMaximum": _("Less than"),
    "multipleOf": _("A multiple of"),
    "minLength": _("Fewest characters"),
    "maxLength": _("Most characters"),
    "minItems": _("Fewest items"),
    "maxItems": _("Most items"),
    "uniqueItems": _("No repeats"),
    "minProperties": _("Fewest fields"),
    "maxProperties": _("Most fields"),
    "writeOnly": _("Secret"),
    "readOnly": _("Only in replies"),
    "items": _("Each item"),
    "prefixItems": _("Item"),
    "additionalProperties": _("Other fields allowed"),
    "unevaluatedProperties": _("Remaining fields allowed"),
    "propertyNames": _("Names of fields"),
    "allOf": _("Part"),
    "anyOf": _("Allowed form"),
    "oneOf": _("Alternative"),
    "$ref": _("Defined as"),
    "$defs": _("Shared definitions"),
}


def plain_name(name: str) -> str:
    return capfirst(name.replace("_", " "))


def field_titles(names: Iterable[str]) -> str:
    """Join the titles of an entry's top-level fields, for use in a sentence."""
    known = _CREDENTIAL | _SERVICE | _TOOL
    return ", ".join(str(known[name]["title"]) if name in known else plain_name(name) for name in names)


def titled_fields(kind: Kind[Any]) -> Document:
    """Return the properties of the kind's schema, each with a title."""
    return _with_titles(kind.schema, {"properties": _SECTIONS.get(kind.section, {})})["properties"]


def entry_schema(kind: Kind[Any], *names: str) -> Document:
    """Build a form's schema from some of the kind's fields. None of them is required."""
    rules = titled_fields(kind)
    return {"properties": {name: rules[name] for name in names}}


def route_schema(adapter: type[Adapter], in_form: Document | None = None) -> Document:
    """Build the schema of all that a route through this adapter may say, apart from its service.

    With `in_form`, it has only what the guided form offers for that route.
    """
    job = ROUTE_OPTIONS["job"]
    own = adapter.endpoint_schema if in_form is None else adapter.form_schema(in_form)
    poll = adapter.endpoint_schema if in_form is None else adapter.form_schema({})
    options = ROUTE_OPTIONS | {"job": job | {"properties": job["properties"] | {"poll": poll}}}
    schema = object_schema(own.get("properties", {}) | options, *own.get("required", ()))
    return _with_titles(schema, {"properties": _ROUTE})


def _with_titles(rule: Document, words: Document) -> Document:
    """Lay titles and descriptions over a schema. Those that it has already win."""
    result = {key: value for key, value in words.items() if key not in ("properties", "items")} | rule
    if "properties" in rule:
        inner = words.get("properties", {})
        result["properties"] = {
            name: _with_titles(each, {"title": plain_name(name)} | inner.get(name, {}))
            for name, each in rule["properties"].items()
        }
    if isinstance(rule.get("items"), dict):
        result["items"] = _with_titles(rule["items"], words.get("items", {}))
    if "anyOf" in rule:
        result["anyOf"] = [_with_titles(form, words) for form in rule["anyOf"]]
    return result
