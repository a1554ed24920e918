"""What decides which program runs on the host, or how, comes only from `reach apply`."""

import pytest

from reach_base.problems import InvalidInput
from registry.roles import Author
from routing.calls.console_tests import ConsoleTest
from tests.support import cast
from tests.support.programs import find_program

SCHEMA = {"type": "object", "required": ["word"], "properties": {"word": {"type": "string", "enum": ["hello"]}}}
ROUTE = {"service": "echo", "args": ["{word}"]}
SAY = {"name": "say", "input_schema": SCHEMA, "endpoint_config": ROUTE}
LOGIN = {"name": "echo-key", "service": "echo", "type": "api_key", "secret": "hush", "config": {"name": "TOKEN"}}


@pytest.fixture
def echo(store):
    service = {"name": "echo", "adapter": "command", "config": {"program": find_program("echo")}, "team": "care"}
    teams = [{"name": "care", "members": ["olga"]}]
    cast.configure(teams=teams, services=[service], credentials=[LOGIN], capabilities=[SAY])
    return service


@pytest.mark.parametrize("role", ["admin", "owner"])
def test_no_person_changes_what_runs(echo, role):
    person = cast.person("olga", role)
    tools = [
        SAY | {"name": "another"},
        SAY | {"endpoint_config": ROUTE | {"args": ["-n", "{word}"]}},
        SAY | {"input_schema": SCHEMA | {"properties": {"word": {"type": "string"}}}},
    ]
    changes = [
        {"services": [echo | {"config": {"program": find_program("true")}}]},
        {"credentials": [LOGIN | {"config": {"name": "OTHER"}}]},
        *({"capabilities": [tool]} for tool in tools),
    ]

    for change in changes:
        with pytest.raises(InvalidInput, match="only `reach apply`"):
            cast.configure(Author.of(person), **change)
    for tool in tools:
        with pytest.raises(InvalidInput, match="only `reach apply`"):
            ConsoleTest(person, tool, {"word": "hello"})


def test_an_admin_still_rewords_it_switches_it_off_and_replaces_its_secret(echo):
    outcome = cast.configure(
        Author.of(cast.person("ann", "admin")),
        services=[echo | {"enabled": False}],
        credentials=[LOGIN | {"secret": "hush-again"}],
        capabilities=[SAY | {"description": "Says hello."}],
    )

    assert len(outcome.changes) == 3
