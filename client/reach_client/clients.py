"""The two clients. Both run the same operations."""

import copy
import functools
import inspect
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import httpx

from reach_client import calls, catalogue, files, tool_calls
from reach_client.gateway import Gateway, without_none
from reach_client.steps import Steps, run, run_async

P = ParamSpec("P")
T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


def _blocking(operation: Callable[Concatenate[Gateway, P], Steps[T]]) -> Callable[Concatenate["Reach", P], T]:
    def method(self: "Reach", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.run(operation(self.gateway, *args, **kwargs))

    _describe(method, operation)
    return method


def _awaitable(
    operation: Callable[Concatenate[Gateway, P], Steps[T]],
) -> Callable[Concatenate["AsyncReach", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncReach", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.run(operation(self.gateway, *args, **kwargs))

    _describe(method, operation)
    return method


def _describe(method: Any, operation: Any) -> None:
    """Give a method its operation's name, docstring and signature, for `help()`."""
    functools.update_wrapper(method, operation)
    method.__signature__ = inspect.signature(operation).replace(return_annotation=inspect.Signature.empty)


class _Client(Generic[Http]):
    _http_class: type[Http]

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retries: int = 3,
        timeout: float = 60,
        http: Http | None = None,
    ) -> None:
        self.gateway = Gateway.at(url, key, retries=retries, timeout=timeout)
        self._http: Http = http or self._http_class()

    def with_context(
        self,
        *,
        user_id: str | None = None,
        purpose: str | None = None,
        conversation_id: str | None = None,
        inference_id: str | None = None,
        budget_ms: int | None = None,
        trace_id: str | None = None,
    ) -> Self:
        """A client that says this with each request. It shares this one's connections."""
        added = {
            "user_id": user_id,
            "purpose": purpose,
            "conversation_id": conversation_id,
            "inference_id": inference_id,
            "budget_ms": budget_ms,
        }
        other, context = copy.copy(self), self.gateway.context | without_none(added)
        other.gateway = replace(self.gateway, context=context, trace_id=trace_id or self.gateway.trace_id)
        return other


class Reach(_Client[httpx.Client]):
    """A connection to a gateway, for any number of threads. `url` and `key` default to REACH_URL and REACH_KEY."""

    _http_class = httpx.Client

    tools = _blocking(catalogue.tools)
    search = _blocking(catalogue.search)
    prompt = _blocking(catalogue.prompt)
    route = _blocking(catalogue.route)
    token = _blocking(catalogue.token)
    call = _blocking(calls.call)
    ask = _blocking(calls.ask)
    wait = _blocking(calls.wait)
    cancel = _blocking(calls.cancel)
    upload = _blocking(files.upload)
    download = _blocking(files.download)
    answer = _blocking(tool_calls.answer)

    def run(self, steps: Steps[T]) -> T:
        return run(steps, self._http)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncReach(_Client[httpx.AsyncClient]):
    """`Reach` for asyncio."""

    _http_class = httpx.AsyncClient

    tools = _awaitable(catalogue.tools)
    search = _awaitable(catalogue.search)
    prompt = _awaitable(catalogue.prompt)
    route = _awaitable(catalogue.route)
    token = _awaitable(catalogue.token)
    call = _awaitable(calls.call)
    ask = _awaitable(calls.ask)
    wait = _awaitable(calls.wait)
    cancel = _awaitable(calls.cancel)
    upload = _awaitable(files.upload)
    download = _awaitable(files.download)
    answer = _awaitable(tool_calls.answer)

    async def run(self, steps: Steps[T]) -> T:
        return await run_async(steps, self._http)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
