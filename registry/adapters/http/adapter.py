"""The adapter for plain HTTP: builds the request, sends it from the event loop and reads the response."""

from collections.abc import Mapping
from dataclasses import replace

from reach_base import event_loop
from reach_base.deadline import Deadline
from reach_base.http.messages import Origin, Request, Response
from registry.adapters import errors
from registry.adapters.base import Attempt, Reply, asynchronous
from registry.adapters.http import files, outcomes
from registry.adapters.http.authentication import RequestAuth
from registry.adapters.http.base import OverHttp
from registry.adapters.http.config_schemas import DEFAULT_MAX_PAGES
from registry.adapters.http.endpoint import Endpoint
from registry.adapters.http.inferred_pages import InferredPages
from registry.adapters.http.listing import Listing
from registry.adapters.http.pages import Pages, Paginator
from registry.adapters.http.reply_headers import told_headers
from registry.adapters.http.settings import HttpSettings


class HttpAdapter(HttpSettings, OverHttp):
    sets_more = True

    @asynchronous
    async def execute(self, attempt: Attempt) -> Reply:
        """Send the request from the event loop. It takes a thread only for a large request or reply."""
        endpoint = Endpoint.of(attempt.endpoint)
        request, credential = await event_loop.inline_or_thread(self._prepare, endpoint, attempt)
        if "pages" in attempt.endpoint:
            return _told(await self._read_pages(request, endpoint, attempt, credential), attempt, credential)

        if "download_from" in attempt.endpoint:
            return await self._read_linked_file(request, attempt, credential)

        def read(response: Response) -> Reply:
            reply = outcomes.reply_of(response, endpoint.reply, credential.secrets)
            if original := files.original_of(response):
                reply = replace(reply, original=original)
            if (
                attempt.read_only
                and not response.file
                and (more := Listing(endpoint, attempt).more_in(request.target, response.headers, reply.value))
            ):
                reply = replace(reply, more=more)
            return _told(reply, attempt, credential, response.headers)

        request = self._storing_file(request, attempt, endpoint.reply)
        response, redirected = await self.http.answer(request, attempt, credential)
        return await event_loop.inline_or_thread(self.http.read, read, response, redirected)

    def _storing_file(self, request: Request, attempt: Attempt, expected: str) -> Request:
        if not attempt.open_writer:
            return request
        return replace(request, download=files.FileDownload(expected, attempt.open_writer, self.limits.reply_bytes))

    async def _read_linked_file(self, request: Request, attempt: Attempt, credential: RequestAuth) -> Reply:
        about = await self.http.send_async(request, attempt, credential)
        field, origin = attempt.endpoint["download_from"], Origin.of(self.config["base_url"])
        linked = await event_loop.in_thread(files.linked_request, request, about, field, origin, credential)
        response = await self.http.send_async(self._storing_file(linked, attempt, files.LINKED), attempt, credential)
        if response.file:
            return Reply(dict(response.file), is_content=True)
        # The body is left out, as the link may lead to anything that the credential can read.
        if response.status >= 300:
            raise outcomes.status_error(replace(response, body=b""))
        raise errors.unusable(f"The link in '{field}' leads to no file.", status=response.status)

    async def _read_pages(
        self, request: Request, endpoint: Endpoint, attempt: Attempt, credential: RequestAuth
    ) -> Reply:
        rule, listing = attempt.endpoint["pages"], Listing(endpoint, attempt)
        paginator = Paginator(rule, Origin.of(self.config["base_url"]), credential, listing)
        # A console test may run as a write what is registered as a read.
        alone = not attempt.read_only or listing.given.get(rule.get("size_param")) is not None

        async def send(page: Request, deadline: Deadline) -> Response:
            return await self.http.send_async(page, replace(attempt, deadline=deadline), credential)

        kind = InferredPages if rule.get("inferred") and attempt.read_only else Pages
        reader = kind(paginator, endpoint, attempt, self.limits.reply_bytes)
        return await reader.read(request, send, 1 if alone else int(rule.get("max_pages", DEFAULT_MAX_PAGES)))

    def _prepare(self, endpoint: Endpoint, attempt: Attempt) -> tuple[Request, RequestAuth]:
        credential = self.http.credential(attempt.login)
        return self.http.requests.call(endpoint, attempt, credential), credential


def _told(reply: Reply, attempt: Attempt, credential: RequestAuth, headers: Mapping[str, str] | None = None) -> Reply:
    """Give the reply with those of the response's headers that its caller is told."""
    told = told_headers(
        reply.headers if headers is None else headers, attempt.endpoint.get("reply_headers", ()), credential
    )
    return replace(reply, headers=told) if told or reply.headers else reply
