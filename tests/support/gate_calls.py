"""Applies a manifest, such as the one on an adapter's page of the manual, and calls through the real gate."""

import re
from contextlib import contextmanager

from reach_base import exact_yaml
from registry.importers import import_operations, preview
from registry.snapshot import current_snapshot
from routing.calls import gate
from routing.calls.gate.authentication import authenticate
from routing.calls.request import CallRequest
from tests.support import cast
from tests.support.inline import calls_run_here
from tests.support.installation import CHECKOUT


def example_of(adapter, replacements):
    text = re.search(r"```yaml\n(.*?)```", (CHECKOUT / f"docs/adapters/{adapter}.md").read_text(), re.DOTALL)[1]
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    return exact_yaml.load_all(text.encode())[0]


def import_all(service, source=None, **options):
    """Imports and activates all that the source, or else the service itself, describes. Returns the preview."""
    found = preview(cast.HOST, source, service, **options)
    import_operations(cast.HOST, found, [each.key for each in found.importable], activate=True)
    return found


@contextmanager
def calling(manifest):
    """Gives a function from a capability and its parameters to the envelope."""
    cast.configure(**manifest, agents=[{"name": "support"}], grants=[cast.grant(resource="*/*")])
    try:
        yield _calls_with(cast.agent_key("support"), {})
    finally:
        for service in current_snapshot().services.values():
            service.adapter.close()


def caller(agent, user=""):
    """Like the function that `calling` gives, for another agent or for an end user."""
    cast.configure(agents=[{"name": agent}], grants=[cast.grant(agent, resource="*/*")])
    return _calls_with(cast.agent_key(agent), {"user_id": user} if user else {})


def _calls_with(key, context):
    def call(capability, /, **params):
        snapshot, request = current_snapshot(), CallRequest(capability, params, dict(context))
        with calls_run_here():
            return gate.submit(snapshot, authenticate(snapshot, key), request).envelope

    return call
