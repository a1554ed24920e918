"""For the protocols that post to one URL: puts another library's server behind the scripted HTTP service."""

import re
from contextlib import contextmanager
from decimal import Decimal

from hypothesis import strategies as st

from reach_base import exact_yaml
from registry.importers import import_operations, preview
from registry.snapshot import current_snapshot
from routing.calls import gate
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CallRequest
from tests.support import cast
from tests.support.http_service import HANG, RESET, Answer, run_http_service
from tests.support.inline import calls_run_here
from tests.support.installation import CHECKOUT
from tests.support.programs import free_port
from tests.support.subjects import SECRET, Subject

BEARER = {"type": "bearer", "secret": SECRET}


@contextmanager
def run_behind_http(answer, *, open_to_all=False):
    """A request that names `slow` or `dropped` gets no answer."""

    def front(request):
        if not open_to_all and request.headers["Authorization"] != f"Bearer {SECRET}":
            return Answer(status=401, json=request.headers["Authorization"])
        return HANG if b"slow" in request.body else RESET if b"dropped" in request.body else answer(request)

    with run_http_service() as service:
        service.on("*", "/rpc", front)
        service.config = {"base_url": f"{service.url}/rpc"}
        yield service


def subject_at(service, credential=BEARER, **cases):
    return Subject(
        config=service.config,
        credential=credential,
        received=lambda: sum(request.method == "POST" for request in service.requests),
        down={"base_url": f"http://127.0.0.1:{free_port()}"},
        **cases,
    )


def scripted(service, *answers):
    """The config of another service on this server, which answers posts as given."""
    service.on("POST", "/scripted", *answers)
    return {"base_url": f"{service.url}/scripted"}


def register(adapter, config, credential=BEARER, **fields):
    services = [{"name": "erp", "adapter": adapter, "config": config, **fields}]
    cast.configure(services=services, credentials=[{"name": "erp-key", "service": "erp", **credential}])


def import_all(source=None, author=cast.HOST, **options):
    found = preview(author, source, "erp", **options)
    import_operations(author, found, [one.key for one in found.importable], activate=True)
    return found


def through_gate(capability, **params):
    cast.configure(agents=[{"name": "support"}], grants=[cast.grant(resource="*/*")])
    key, snapshot = cast.agent_key("support"), current_snapshot()
    with calls_run_here():
        return gate.submit(snapshot, authenticate(snapshot, key), CallRequest(capability, params)).envelope


def apply_example(adapter, config, monkeypatch):
    """The manifest on the adapter's page, at this address."""
    text = re.search(r"```yaml\n(.*?)```", (CHECKOUT / f"docs/adapters/{adapter}.md").read_text(), re.DOTALL)[1]
    monkeypatch.setenv(re.search(r"secret_env: (\w+)", text)[1], SECRET)
    manifest = exact_yaml.load_all(text.encode())[0]
    manifest["services"][0]["config"] |= config
    cast.configure(**manifest)


def values_named(*names):
    """Objects of any shape with these keys, for showing that a value is either sent or plainly refused."""
    keys = st.sampled_from(names)
    plain = st.sampled_from([None, True, 0, -1, 2**70, Decimal("1.5"), Decimal("1e400"), "", "x", "1", "NaN", *names])
    inner = st.recursive(plain, lambda part: st.lists(part, max_size=2) | st.dictionaries(keys, part), max_leaves=4)
    return st.dictionaries(keys, inner, min_size=1, max_size=2)
