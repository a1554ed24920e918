import pytest

from registry.adapters.base import Login
from registry.adapters.browser import BrowserAdapter

OPEN, WAIT = {"open": "/"}, {"wait": "#done"}
SCHEMA = {"type": "object", "properties": {"id": {}}, "required": ["id"]}


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([OPEN, {"click": "#row-{id}"}, WAIT], "steps[1].click: cannot hold a parameter"),
        ([OPEN, {"extract": "ul", "as": "x", "each": "#{id}"}], "steps[1].extract: cannot hold a parameter"),
        ([{"open": "{id}"}, WAIT], "steps[0].open: must start with one /"),
        ([{"open": "//{id}/"}, WAIT], "steps[0].open: must start with one /"),
        ([{"open": "/?{id}=1"}, WAIT], "steps[0].open: has a placeholder in the name of a query field"),
        ([{"open": "/{idd}"}, WAIT], "steps[0]: 'idd' is not a parameter; did you mean 'id'?"),
        ([OPEN, {"fill": "#x", "param": "password"}, WAIT], "steps[1]: 'password' is not a parameter"),
        ([OPEN, {"fill": "#x"}, WAIT], "steps[1]: needs either `param` or `value`"),
        ([OPEN, {"click": "#x", "wait": "#y"}], "steps[1]: must have exactly one of"),
        ([OPEN, {"wait": "#x", "param": "id"}], "steps[1].param: does not apply to `wait`"),
        ([OPEN, {"extract": "#x"}], "steps[1].as: is required"),
        ([WAIT], "steps[0]: must be `open`"),
        ([OPEN, {"click": "#x"}], "steps: must end with `wait` or `extract`"),
        ([OPEN, WAIT], "never uses the parameter 'id'"),
    ],
)
def test_unsound_steps_are_refused(steps, problem):
    assert str(next(BrowserAdapter.check_endpoint({"steps": steps}, SCHEMA))).startswith(problem)


@pytest.mark.parametrize(
    ("config", "field"),
    [
        ({"origins": ["http://127.0.0.1:9/app"]}, "origins[0]"),
        ({"origins": ["file:///"]}, "origins[0]"),
        ({"login_steps": [OPEN, WAIT]}, "logged_out_when"),
        ({"login_steps": [OPEN], "logged_out_when": "form"}, "login_steps"),
    ],
)
def test_unsound_services_are_refused(config, field):
    assert [each.field for each in BrowserAdapter.check_service({"base_url": "http://127.0.0.1:9", **config})] == [
        field
    ]


def test_a_password_is_bound_to_every_origin_and_needs_login_steps():
    config = {"base_url": "http://127.0.0.1:9", "origins": ["http://127.0.0.1:8"]}

    assert BrowserAdapter.addresses(config) == ["http://127.0.0.1:9", "http://127.0.0.1:8"]
    assert list(BrowserAdapter.check_login_addresses(config, Login("password", {"username": "robot"}, "x")))


@pytest.mark.parametrize(
    ("params", "field"),
    [({"id": ""}, "id"), ({"id": ["a"]}, "id"), ({"id": "a", "tick": "no"}, "tick"), ({"id": "a", "more": 1}, "more")],
)
def test_values_that_no_step_can_carry_are_refused(params, field):
    endpoint = {"steps": [{"open": "/{id}"}, {"check": "#x", "param": "tick"}, WAIT]}

    assert [each.field for each in BrowserAdapter.check_params(endpoint, params)] == [field]


def test_only_steps_that_look_are_a_read_by_default():
    others = [{"steps": [OPEN, {"click": "#x"}, WAIT]}, {"steps": [OPEN, WAIT], "reading_paths": ["/search"]}]

    assert BrowserAdapter.default_action({"steps": [OPEN, WAIT]}) == "read"
    assert not any(map(BrowserAdapter.only_reads, others))
