"""Operations are generators that yield what they need done, so that one text serves with and without `async`."""

import asyncio
import time
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, TypeVar

import httpx

T = TypeVar("T")
# More than a model asks for in one turn, and well under the 100 connections of an httpx client.
MAX_PARALLEL = 16
PIECE_BYTES = 1024 * 1024

# Most requests go to the same URL, which httpx would parse each time.
_parsed = lru_cache(maxsize=64)(httpx.URL)


@dataclass(frozen=True)
class Send:
    """Answered with the response, or with the `httpx.RequestError` that took its place."""

    method: str
    url: str
    options: Any


@dataclass(frozen=True)
class Transfer:
    """Like `Send`, with the request's body read from `source`, or a successful response's written to `sink`."""

    method: str
    url: str
    options: Any
    source: IO[bytes] | None = None
    sink: IO[bytes] | None = None


@dataclass(frozen=True)
class Sleep:
    seconds: float


@dataclass(frozen=True)
class Together:
    """Answered with each operation's result, in order."""

    operations: list["Steps[Any]"]


Steps = Generator[Send | Transfer | Sleep | Together, Any, T]


def run(steps: Steps[T], http: httpx.Client) -> T:
    answer: Any = None
    while True:
        try:
            step, answer = steps.send(answer), None
        except StopIteration as end:
            return end.value
        match step:
            case Send():
                try:
                    answer = http.request(step.method, _parsed(step.url), **step.options)
                except httpx.RequestError as error:
                    answer = error
            case Transfer():
                answer = _transfer(step, http)
            case Sleep():
                time.sleep(step.seconds)
            case Together():
                with ThreadPoolExecutor(MAX_PARALLEL) as threads:
                    answer = list(threads.map(lambda each: run(each, http), step.operations))


async def run_async(steps: Steps[T], http: httpx.AsyncClient) -> T:
    answer: Any = None
    while True:
        try:
            step, answer = steps.send(answer), None
        except StopIteration as end:
            return end.value
        match step:
            case Send():
                try:
                    answer = await http.request(step.method, _parsed(step.url), **step.options)
                except httpx.RequestError as error:
                    answer = error
            case Transfer():
                answer = await _transfer_async(step, http)
            case Sleep():
                await asyncio.sleep(step.seconds)
            case Together():
                answer = await _gather(step.operations, http)


def _transfer(step: Transfer, http: httpx.Client) -> httpx.Response | httpx.RequestError:
    try:
        with http.stream(step.method, step.url, content=step.source, **step.options) as response:
            if step.sink and response.is_success:
                step.sink.writelines(response.iter_bytes())
            else:
                response.read()
            return response
    except httpx.RequestError as error:
        return error


async def _transfer_async(step: Transfer, http: httpx.AsyncClient) -> httpx.Response | httpx.RequestError:
    async def pieces(source: IO[bytes]) -> AsyncIterator[bytes]:
        while piece := await asyncio.to_thread(source.read, PIECE_BYTES):
            yield piece

    try:
        content = pieces(step.source) if step.source else None
        async with http.stream(step.method, step.url, content=content, **step.options) as response:
            if step.sink and response.is_success:
                async for piece in response.aiter_bytes(PIECE_BYTES):
                    await asyncio.to_thread(step.sink.write, piece)
            else:
                await response.aread()
            return response
    except httpx.RequestError as error:
        return error


async def _gather(operations: list[Steps[T]], http: httpx.AsyncClient) -> list[T]:
    slots = asyncio.Semaphore(MAX_PARALLEL)

    async def in_turn(steps: Steps[T]) -> T:
        async with slots:
            return await run_async(steps, http)

    return await asyncio.gather(*map(in_turn, operations))
