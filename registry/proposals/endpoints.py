"""What can be told about a route from its settings: whether it may write, and whether two lead to one place."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from reach_base import exact_json
from reach_base.http.messages import Origin
from registry.adapters import adapter_class
from registry.adapters.base import Config
from registry.models import Service

# Many frameworks let a header or a query field stand in for the request's method.
_METHOD_OVERRIDE = re.compile(r'(?i)"(_method|x[-_](http[-_])?method([-_]override)?)"')


@dataclass(frozen=True)
class Target:
    place: str
    # None stands for a step that a parameter fills.
    steps: tuple[str | None, ...]

    def overlaps(self, other: "Target") -> bool:
        pairs = zip(self.steps, other.steps, strict=False)
        alike = (self.place, len(self.steps)) == (other.place, len(other.steps))
        return alike and all(None in (mine, theirs) or mine == theirs for mine, theirs in pairs)


def only_reads(service: Service, endpoint: Config) -> bool:
    """Whether calling it as a read is known to change nothing."""
    if service.adapter == "sql":
        return True  # The database runs a read in a read-only transaction.
    by_default = adapter_class(service.adapter).default_action(endpoint) == "read"
    return by_default and not _METHOD_OVERRIDE.search(exact_json.dumps_text(endpoint))


def server_of(service: Service) -> str:
    if service.adapter == "http":
        return str(Origin.of(service.config["base_url"]))
    return str(adapter_class(service.adapter).addresses(service.config))


def path_steps(path: str) -> list[str]:
    """As a lenient server reads them: whatever their case, escapes, slashes and `;` parameters."""
    steps = (step.partition(";")[0] for step in re.split(r"[/\\]", unquote(path).lower()))
    return [step for step in steps if step not in ("", ".")]


def target_of(service: Service, endpoint: Config) -> Target:
    """Errs towards calling two endpoints the same. It serves warnings, and cannot prove that two differ."""
    if service.adapter != "http":
        return Target(server_of(service), tuple(re.findall(r"\w+", exact_json.canonical(endpoint).decode().lower())))
    steps = path_steps(f"{urlsplit(service.config['base_url']).path}/{endpoint['path']}")
    method = endpoint.get("method", "GET").replace("HEAD", "GET")
    return Target(f"{method} {server_of(service)}", tuple(None if "{" in step else step for step in steps))
