"""The adapter for plain HTTP: builds the request, sends it from the event loop and reads the response."""

from functools import partial

from reach_base import event_loop
from reach_base.http.messages import Origin, Request
from registry.adapters.base import Attempt, Reply, asynchronous
from registry.adapters.http import authentication, config_schemas, outcomes, pages
from registry.adapters.http.base import OverHttp
from registry.adapters.http.endpoint import Endpoint
from registry.adapters.http.settings import HttpSettings


class HttpAdapter(HttpSettings, OverHttp):
    @asynchronous
    async def execute(self, attempt: Attempt) -> Reply:
        """Send the request from the event loop. It takes a thread only for a large request or reply."""
        endpoint = Endpoint.of(attempt.endpoint)
        request, credential = await event_loop.inline_or_thread(self._prepare, endpoint, attempt)
        if rule := attempt.endpoint.get("pages"):
            paginator = pages.Paginator(rule, Origin.of(self.config["base_url"]), credential)
            # A console test may run as a write what is registered as a read.
            max_pages = int(rule.get("max_pages", config_schemas.DEFAULT_MAX_PAGES)) if attempt.read_only else 1
            send = partial(self.http.send_async, attempt=attempt, credential=credential)
            return await pages.Pages(paginator, self.limits.reply_bytes).read(request, send, max_pages)
        read = partial(outcomes.reply_of, expected=endpoint.reply, secrets=credential.secrets)
        response, redirected = await self.http.answer(request, attempt, credential)
        return await event_loop.inline_or_thread(self.http.read, read, response, redirected)

    def _prepare(self, endpoint: Endpoint, attempt: Attempt) -> tuple[Request, authentication.RequestAuth]:
        credential = self.http.credential(attempt.login)
        return self.http.requests.call(endpoint, attempt, credential), credential
