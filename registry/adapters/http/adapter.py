"""Ties the parts together: check, build the request, send it, read the outcome."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from reach_base import event_loop
from reach_base.http.messages import Origin, Request, Response
from reach_base.problems import Problem
from reach_base.schemas import MAX_PROBLEMS
from registry.adapters.base import Attempt, Config, Reply, Target
from registry.adapters.http import checks, config_schemas, outcomes
from registry.adapters.http.arguments import Arguments
from registry.adapters.http.base import OverHttp
from registry.adapters.http.endpoint import READ_METHODS, Endpoint, overrides_method, patches, target_of
from registry.adapters.http.logins import Presented
from registry.adapters.http.pages import Turner, read_pages, rule_problems


class HttpAdapter(OverHttp):
    name = "http"
    description = "REST and other HTTP services"
    endpoint_schema = config_schemas.ENDPOINT

    @classmethod
    def default_action(cls, endpoint: Config) -> str:
        return "read" if endpoint.get("method", "GET") in READ_METHODS else "write"

    @classmethod
    def deletes(cls, endpoint: Config) -> bool:
        return endpoint.get("method") == "DELETE"

    @classmethod
    def params_beside_update(cls, endpoint: Config) -> frozenset[str] | None:
        if not patches(endpoint):
            return None
        return frozenset(name for name, to in Endpoint(endpoint).mapped.items() if to.place in ("query", "header"))

    @classmethod
    def only_reads(cls, endpoint: Config) -> bool:
        return super().only_reads(endpoint) and not overrides_method(endpoint)

    @classmethod
    def target(cls, config: Config, endpoint: Config) -> Target:
        return target_of(config["base_url"], endpoint)

    @classmethod
    def header_names(cls, endpoint: Config) -> list[str]:
        mapped = Endpoint(endpoint).mapped.values()
        return [*super().header_names(endpoint), *(to.name for to in mapped if to.place == "header")]

    @classmethod
    def check_endpoint(cls, endpoint: Config, input_schema: Config) -> Iterable[Problem]:
        paging = rule_problems(endpoint["pages"], Endpoint(endpoint)) if "pages" in endpoint else ()
        return [*checks.endpoint_problems(endpoint, input_schema), *(problem.under("pages") for problem in paging)]

    @classmethod
    def check_action(cls, endpoint: Config, action: str) -> Iterable[str]:
        if "pages" in endpoint and action != "read":
            return ["must be read to follow pages, as a write is sent only once"]
        return ()

    @classmethod
    def check_params(cls, endpoint: Config, params: Mapping[str, Any]) -> Iterable[Problem]:
        return Arguments(Endpoint.of(endpoint), params).problems[:MAX_PROBLEMS]

    def execute(self, attempt: Attempt) -> Reply:
        return event_loop.run(self.execute_async(attempt))

    async def execute_async(self, attempt: Attempt) -> Reply:
        """`execute` on the event loop. It takes a thread only for a large request or reply."""
        endpoint = Endpoint.of(attempt.endpoint)
        request, credential = await event_loop.inline_or_thread(self._prepare, endpoint, attempt)
        if rule := attempt.endpoint.get("pages"):
            turner = Turner(rule, Origin.of(self.config["base_url"]), credential)
            # A console test may run as a write what is registered as a read.
            max_pages = int(rule.get("max_pages", config_schemas.DEFAULT_MAX_PAGES)) if attempt.read_only else 1
            send = partial(self._send, attempt=attempt, credential=credential)
            return await read_pages(request, send, turner, max_pages, self.limits.reply_bytes)

        def read(response: Response) -> Reply:
            return outcomes.reply_of(response, endpoint.reply, credential.secrets)

        return await event_loop.inline_or_thread(self._read, read, *await self._answer(request, attempt, credential))

    def _prepare(self, endpoint: Endpoint, attempt: Attempt) -> tuple[Request, Presented]:
        credential = self._credential(attempt.login)
        return self._requests.call(endpoint, attempt, credential), credential
