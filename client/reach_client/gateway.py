"""One request to the gateway, repeated for as long as that is safe and may help."""

import os
import random
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

import httpx

from reach_client import exact
from reach_client.exact import Json
from reach_client.outcome import Outcome, Refused, Unreachable
from reach_client.steps import Send, Sleep, Steps, Transfer

FIRST_PAUSE_SECONDS = 0.25
# A refusal that asks for a longer pause is handed to the caller, who may have better things to do.
MAX_PAUSE_SECONDS = 10

_NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_MAY_HAVE_RUN = "It may have been carried out. Do not make a new call: repeat this one with the same request_id."


@dataclass(frozen=True)
class Gateway:
    url: str
    key: str = field(repr=False)
    retries: int = 3
    timeout: float = 60
    context: Json = field(default_factory=dict)
    trace_id: str | None = None

    @classmethod
    def at(cls, url: str | None, key: str | None, **settings: Any) -> "Gateway":
        url = os.environ.get("REACH_URL", "") if url is None else url
        key = os.environ.get("REACH_KEY", "") if key is None else key
        if not re.fullmatch(r"https?://[^\s?#@]+", url.strip()):
            raise ValueError("Give the gateway's URL, such as http://127.0.0.1:8900, or set REACH_URL.")
        if not re.fullmatch(r"[!-~]+", key.strip()):
            raise ValueError("Give a key as `reach key` printed it, or set REACH_KEY.")
        return cls(url.strip().rstrip("/"), key.strip(), **settings)

    def fetch(self, method: str, path: str, body: Json | None = None, **options: Any) -> Steps[Json]:
        """Like `exchange`, but raises `Refused`."""
        status, reply = yield from self.exchange(method, path, body, **options)
        if status >= 400:
            raise Refused(Outcome(reply))
        return reply

    def exchange(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Json | None = None,
        loads: Callable[[bytes], Any] = exact.loads,
    ) -> Steps[tuple[int, Json]]:
        """The HTTP status and the reply. Each try sends the same bytes. Raises `Unreachable`."""
        options = {
            "content": None if body is None else exact.dumps(without_none(body)).encode(),
            "params": query and without_none(query),
            "headers": {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"},
            "timeout": self.timeout,
            "follow_redirects": False,
        }
        may_have_arrived = False
        for tried in range(self.retries + 1):
            answer = yield Send(method, self.url + path, options)
            status = answer.status_code if isinstance(answer, httpx.Response) else 0
            reply = _reply_in(answer, loads, is_call="request_id" in (body or {})) if status else None
            if reply is not None and status < 400:
                return status, reply
            error = reply["error"] if reply else {}
            lost = not reply and not isinstance(answer, _NEVER_LEFT) and not 300 <= status < 500
            may_have_arrived |= lost or error.get("side_effect") == "unknown"
            backoff = min(FIRST_PAUSE_SECONDS * 2**tried * random.uniform(0.5, 1), MAX_PAUSE_SECONDS)
            pause = max(backoff, float(error.get("retry_after_ms") or 0) / 1000)
            if tried == self.retries or pause > MAX_PAUSE_SECONDS or (300 <= status < 500 and status != 429):
                break
            yield Sleep(pause)
        if reply is None:
            raise Unreachable(self._unanswered(body or {}, answer, may_have_arrived))
        if may_have_arrived and error.get("side_effect") == "none" and "request_id" in (body or {}):
            # This refusal speaks only for the last try.
            reply["error"] = error | {"side_effect": "unknown", "hint": _MAY_HAVE_RUN}
        return status, reply

    def transfer(self, method: str, path: str, query: Json, headers: Json, **files: IO[bytes]) -> Steps[httpx.Response]:
        """Send or fetch a file of this client's user, once. Raises `Refused` or `Unreachable`."""
        options = {
            "params": without_none(query | {"user_id": self.context.get("user_id")}),
            "headers": headers | {"Authorization": f"Bearer {self.key}"},
            "timeout": self.timeout,
            "follow_redirects": False,
        }
        answer = yield Transfer(method, self.url + path, options, **files)
        if isinstance(answer, httpx.Response):
            if answer.is_success:
                return answer
            if reply := _reply_in(answer, exact.loads, is_call=False):
                raise Refused(Outcome(reply))
        raise Unreachable(self._unanswered({}, answer, may_have_arrived=False))

    def _unanswered(self, body: Json, answer: httpx.Response | Exception, may_have_arrived: bool) -> Outcome:
        if isinstance(answer, httpx.Response):
            message = f"{self.url} answered HTTP {answer.status_code}, and not as Agent-Reach does."
        else:
            message = f"{self.url} gave no answer ({type(answer).__name__}: {answer})."
        sent = may_have_arrived and "request_id" in body
        hint = _MAY_HAVE_RUN if sent else "Check the URL, or try again later."
        return Outcome.without_answer(body, "gateway_unreachable", message, hint, sent=sent)


def without_none(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _reply_in(response: httpx.Response, loads: Callable[[bytes], Any], *, is_call: bool) -> Json | None:
    """None for what something in between answered, such as a proxy's error page."""
    with suppress(ValueError):
        match loads(response.content):
            case dict(reply) if response.is_success and (not is_call or {"status", "meta"} <= reply.keys()):
                return reply
            case {"status": str(), "error": dict(), "meta": dict()} as reply if response.is_error:
                return dict(reply)
    return None
