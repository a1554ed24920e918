"""A person's test of a tool: an ordinary call through the gate, which carries its definition with it."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet

from reach_base.exact_json import value_problems
from reach_base.problems import raise_if_any
from registry.changes import Item, apply_changes
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.models import Person
from registry.roles import Author
from registry.snapshot import current_snapshot
from routing.calls import gate
from routing.calls.errors import Refusal, forbidden
from routing.calls.gate.checks import converted
from routing.calls.models import Call
from routing.calls.request import CallRequest
from routing.files.models import Owner, StoredFile
from routing.files.reading import find_files
from routing.policy.console_tests import ConsoleTestDenied, decide_console_test, tester

# With no shaping the result is the raw reply. With no fallback, later retry or `idempotent`, a write goes once.
_TESTED = (
    *("name", "description", "action", "input_schema", "send_defaults", "timeout_ms", "retries"),
    *("tags", "sensitivity", "purposes", "requires_approval"),
)


class ConsoleTest:
    def __init__(self, person: Person, document: Document, params: dict[str, Any]) -> None:
        """Prepare a test of the entry's first route. Raises `InvalidInput` for what the person could not save."""
        routes = document["endpoint_config"]
        self.document = {name: document[name] for name in _TESTED if name in document}
        self.document["endpoint_config"] = routes[0] if isinstance(routes, list) else routes
        raise_if_any(value_problems(params))
        apply_changes(Author.of(person), [Item(KINDS["capabilities"], self.document)], dry_run=True)
        self._person, self._params = person, params

    def sends_write(self) -> bool:
        """Say whether the test may change something. True also when that cannot be told."""
        try:
            caller = tester(-self._person.pk, self.document)
            request = converted(snapshot := current_snapshot(), caller, CallRequest("", self._params))
            return not decide_console_test(snapshot, caller, request.params)[0].is_read
        except (ConsoleTestDenied, Refusal):
            return True

    def run(self, request_id: str) -> str:
        """Make the call, and give its task id. Raises `Refusal`."""
        # As the call's user, the person cannot approve it.
        request = CallRequest(self.document["name"], self._params, {"user_id": self._person.username}, request_id)
        try:
            caller = tester(-self._person.pk, self.document)
        except ConsoleTestDenied as denied:
            raise forbidden(denied.decision) from None
        return gate.submit(current_snapshot(), caller, request).envelope["task_id"]


def files_of_tests(person: Person, references: Iterable[str]) -> dict[str, StoredFile]:
    """Fetch those of the files that the person's own tests were given, by reference."""
    return find_files(Owner(-person.pk, person.username), references)


def tests_by(person: Person) -> QuerySet[Call]:
    """List a person's tests, newest first. The filter on the request id lets the query use an index."""
    return Call.objects.filter(agent_id=-person.pk).exclude(request_id="").order_by("-created_at")
