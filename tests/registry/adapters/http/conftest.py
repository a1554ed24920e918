import pytest

from reach_base.deadline import Deadline
from reach_base.schemas import Schema
from registry.adapters.base import Attempt, Limits
from registry.adapters.errors import AdapterError
from registry.adapters.http import HttpAdapter
from tests.support.http_service import run_http_service


@pytest.fixture
def service():
    with run_http_service() as running:
        yield running


@pytest.fixture
def adapter_for(service):
    made = []

    def make(**config):
        config = {"base_url": service.url, **config}
        assert Schema(HttpAdapter.service_schema).problems(config) == []
        assert HttpAdapter.check_service(config) == []
        made.append(HttpAdapter(config, Limits()))
        return made[-1]

    yield make
    for adapter in made:
        adapter.close()


@pytest.fixture
def call(adapter_for):
    """One attempt and its result. `config` is the service's, and other keywords are the attempt's."""

    def attempt(endpoint=None, params=None, config=None, seconds=10, **options):
        endpoint = {"path": "/x", **(endpoint or {})}
        assert Schema(HttpAdapter.endpoint_schema).problems(endpoint) == []
        options.setdefault("read_only", HttpAdapter.default_action(endpoint) == "read")
        adapter = adapter_for(**(config or {}))
        return adapter.execute(Attempt(endpoint, params or {}, Deadline.after(seconds), **options)).value

    return attempt


@pytest.fixture
def failure(call):
    """Like `call`, for an attempt that must fail with the given class."""

    def attempt(kind, *arguments, **options):
        with pytest.raises(AdapterError) as raised:
            call(*arguments, **options)
        assert type(raised.value) is kind
        return raised.value

    return attempt
