"""The ids of a conversation, signed for the caller who began it.

The other agent sees only the gateway's credential, so it would let any caller continue any task.
"""

import hmac
import re
from collections.abc import Mapping
from typing import Any

from reach_base import exact_json
from registry.adapters.a2a.messages import CONVERSATION
from registry.adapters.base import Attempt, Config
from registry.adapters.errors import NotSent

_SIGNATURE_DIGITS = 24
_SIGNATURE = re.compile(rf"~[0-9a-f]{{{_SIGNATURE_DIGITS}}}\Z")


def signed(task: dict[str, Any], config: Config, attempt: Attempt) -> dict[str, Any]:
    """The task as its caller is shown it."""
    return task | {name: _sign(name, str(task[name]), config, attempt) for name in CONVERSATION if task[name]}


def verified_params(config: Config, attempt: Attempt) -> Mapping[str, Any]:
    """The parameters, with the ids as the other agent knows them. Raises `NotSent` if one is not this caller's."""
    params = dict(attempt.params)
    for name in filter(params.get, CONVERSATION):
        given, params[name] = params[name], without_signature(params[name])
        if not hmac.compare_digest(given.encode(), _sign(name, params[name], config, attempt).encode()):
            cause = (
                f"The {name} was not given to this caller. Pass it exactly as it came, or leave it out to start anew."
            )
            raise NotSent(cause, code="invalid_params", transient=False)
    return params


def without_signature(identifier: str) -> str:
    return _SIGNATURE.sub("", identifier)


def _sign(name: str, identifier: str, config: Config, attempt: Attempt) -> str:
    # Two agents may both have a task 1.
    subject = exact_json.canonical([config["base_url"], config.get("tenant", ""), name, identifier])
    return f"{identifier}~{hmac.digest(attempt.caller.encode(), subject, 'sha256').hex()[:_SIGNATURE_DIGITS]}"
