"""The two ways in which the contract suite makes a call: straight to the adapter, and through the gate."""

from dataclasses import replace
from decimal import Decimal

from django.apps import apps

from reach_base import exact_json
from reach_base.deadline import Deadline
from reach_base.schemas import Schema, closed
from registry.adapters.base import Attempt, Limits, Login, Reply
from registry.adapters.errors import AdapterError, NotSent
from registry.snapshot import current_snapshot
from routing.calls import gate
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CallRequest
from tests.support import cast
from tests.support.inline import calls_run_here
from tests.support.subjects import REPLY_CAP

PATIENCE = 20
# How long past its deadline an attempt may run on a busy machine.
GRACE = 10

_TYPES = {str: "string", bool: "boolean", int: "integer", Decimal: "number", list: "array", dict: "object"}


def wrong_credential(subject):
    return subject.wrong_credential or subject.credential | {"secret": "wr0ng/1a2b+3c4d5e6f"}


def input_schema_of(case):
    properties = {name: {"type": _TYPES.get(type(value), "null")} for name, value in case.params.items()}
    return case.input_schema or {"type": "object", "properties": properties, "required": list(properties)}


class Driver:
    """Checks and calls an adapter as the gate would, keeping one instance for each config."""

    limits = Limits(reply_bytes=REPLY_CAP)

    def __init__(self, adapter_class, subject):
        self.subject = subject
        self._class = adapter_class
        self._adapters = {}

    def adapter(self, config):
        if (key := exact_json.dumps(config)) not in self._adapters:
            problems = Schema(self._class.service_schema).problems(config) or list(self._class.check_service(config))
            assert not problems, problems
            self._adapters[key] = self._class(config, self.limits)
        return self._adapters[key]

    def login(self, adapter, credential):
        if credential is None:
            return None
        login = Login(**{"config": {}} | credential)
        if adapter.issuer(login.type, login.config):
            return replace(login, token=adapter.fetch_token(login, Deadline.after(PATIENCE)).value)
        return login

    def received(self):
        return self.subject.received() if self.subject.received else 0

    def outcome(self, case, credential=None, seconds=PATIENCE):
        adapter, endpoint, schema = (
            self.adapter(case.config or self.subject.config),
            case.endpoint,
            input_schema_of(case),
        )
        problems = Schema(adapter.endpoint_schema).problems(endpoint) or list(adapter.check_endpoint(endpoint, schema))
        assert not problems, problems
        if problems := Schema(closed(schema)).problems(case.params) or list(
            adapter.check_params(endpoint, case.params)
        ):
            return NotSent(str(problems), code="invalid_params", transient=False)
        read_only = (case.action or adapter.default_action(endpoint)) == "read"
        try:
            login = self.login(adapter, credential or self.subject.credential)
            with case.during():
                attempt = Attempt(endpoint, case.params, Deadline.after(seconds), read_only, login, input_schema=schema)
                return Deadline.after(seconds + GRACE).run(lambda: adapter.execute(attempt))
        except AdapterError as error:
            return error

    def reply(self, case):
        outcome = self.outcome(case)
        assert isinstance(outcome, Reply), (case.params, vars(outcome))
        return outcome

    def error(self, case, **options):
        outcome = self.outcome(case, **options)
        assert isinstance(outcome, AdapterError), (case.params, outcome)
        return outcome

    def close(self):
        for adapter in self._adapters.values():
            adapter.close()


def manifest_of(adapter, subject, cases):
    """A capability for each case. Those with the subject's config and credential share a service."""
    services, credentials, capabilities = {}, {}, []
    for name, case in cases.items():
        service = name if case.config or name == "wrong_credential" else "subject"
        services[service] = {"name": service, "adapter": adapter, "config": case.config or subject.config}
        if credential := wrong_credential(subject) if name == "wrong_credential" else subject.credential:
            credentials[service] = {"name": service, "service": service, **credential}
        capabilities.append(
            {
                "name": name,
                "input_schema": input_schema_of(case),
                "endpoint_config": {"service": service, **case.endpoint},
            }
            | {"timeout_ms": PATIENCE * 1000, "retries": 0, "requires_approval": False}
            | ({"action": case.action} if case.action else {})
        )
    return {"services": [*services.values()], "credentials": [*credentials.values()], "capabilities": capabilities}


class Gate:
    """The real gate, in this process."""

    def __init__(self, adapter, subject, cases):
        self._cases = cases
        access = {"agents": [{"name": "support"}], "grants": [cast.grant(resource="*/*")]}
        cast.configure(**manifest_of(adapter, subject, cases), **access)
        self._key = cast.agent_key("support")

    def call(self, name):
        case, snapshot = self._cases[name], current_snapshot()
        with case.during(), calls_run_here():
            return gate.submit(snapshot, authenticate(snapshot, self._key), CallRequest(name, case.params)).envelope

    def close(self):
        for service in current_snapshot().services.values():
            service.adapter.close()


def everything_stored():
    rows = (row for model in apps.get_models() for row in model._default_manager.values_list())
    return "".join(repr(bytes(value) if isinstance(value, memoryview) else value) for row in rows for value in row)
