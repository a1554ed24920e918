"""Where an endpoint leads, as a lenient server would read it."""

import re
from urllib.parse import unquote, urlsplit

from reach_base import exact_json
from reach_base.http.messages import Origin
from registry.adapters.base import Config, Target

# Many frameworks let a header or a query field stand in for the request's method.
_METHOD_OVERRIDE = re.compile(r'(?i)"(_method|x[-_](http[-_])?method([-_]override)?)"')


def overrides_method(endpoint: Config) -> bool:
    return bool(_METHOD_OVERRIDE.search(exact_json.dumps_text(endpoint)))


def is_method_override(header: str) -> bool:
    return bool(_METHOD_OVERRIDE.fullmatch(f'"{header}"'))


def patches(endpoint: Config) -> bool:
    """Whether it is a PATCH or OData's MERGE, by its method or by a fixed value that stands in for that."""
    fixed = endpoint.get("query", {}) | endpoint.get("headers", {})
    overrides = [value for name, value in fixed.items() if overrides_method({name: ""})]
    return any(str(method).upper() in ("PATCH", "MERGE") for method in (endpoint.get("method"), *overrides))


def path_steps(path: str) -> list[str]:
    """Whatever their case, escapes, slashes and `;` parameters."""
    steps = (step.partition(";")[0] for step in re.split(r"[/\\]", unquote(path).lower()))
    return [step for step in steps if step not in ("", ".")]


def target_of(base_url: str, endpoint: Config) -> Target:
    steps = path_steps(f"{urlsplit(base_url).path}/{endpoint['path']}")
    method = endpoint.get("method", "GET").replace("HEAD", "GET")
    return Target(f"{method} {Origin.of(base_url)}", tuple(None if "{" in step else step for step in steps))
