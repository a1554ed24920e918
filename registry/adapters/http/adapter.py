"""The adapter for plain HTTP: builds the request, sends it from the event loop and reads the response."""

from dataclasses import replace
from functools import cached_property, partial
from http import HTTPStatus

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
from registry.adapters.http.redirects import at_location
from registry.adapters.http.reply_headers import job_location, told_headers
from registry.adapters.http.requests import with_key
from registry.adapters.http.settings import HttpSettings


class HttpAdapter(HttpSettings, OverHttp):
    sets_more = True
    follows_downloads = True

    @cached_property
    def _origin(self) -> Origin:
        return Origin.of(self.config["base_url"])

    @asynchronous
    async def execute(self, attempt: Attempt) -> Reply:
        """Send the request from the event loop. It takes a thread only for a large request or reply."""
        endpoint = Endpoint.of(attempt.endpoint)
        request, credential = await event_loop.inline_or_thread(self._prepare, endpoint, attempt)
        config = {} if attempt.job_location else attempt.endpoint
        if "pages" in config:
            reply = await self._read_pages(request, endpoint, attempt, credential)
            return replace(reply, headers=told_headers(reply.headers, config, credential))
        if "download_from" in config:
            return await self._read_linked_file(request, attempt, credential)
        request = self._storing_file(request, attempt, endpoint.reply)
        read = partial(self._reply, request, endpoint, attempt, credential)
        response, redirected = await self.http.answer(request, attempt, credential)
        return await event_loop.inline_or_thread(self.http.read, read, response, redirected)

    def _reply(
        self, request: Request, endpoint: Endpoint, attempt: Attempt, credential: RequestAuth, response: Response
    ) -> Reply:
        reply = outcomes.reply_of(response, endpoint.reply, credential.secrets)
        listing, may_be_a_list = Listing(endpoint, attempt), attempt.read_only and not response.file
        return replace(
            reply,
            more=listing.more_in(request.target, response.headers, reply.value) if may_be_a_list else None,
            headers=told_headers(response.headers, attempt.endpoint, credential),
            job_location=job_location(response, request, self._origin, credential, read_only=attempt.read_only),
            original=files.original_of(response),
            unfinished=response.status == HTTPStatus.ACCEPTED,
        )

    def _storing_file(self, request: Request, attempt: Attempt, expected: str) -> Request:
        if not attempt.open_writer:
            return request
        return replace(request, download=files.FileDownload(expected, attempt.open_writer, self.limits.reply_bytes))

    async def _read_linked_file(self, request: Request, attempt: Attempt, credential: RequestAuth) -> Reply:
        about = await self.http.send_async(request, attempt, credential)
        field, origin = attempt.endpoint["download_from"], self._origin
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
        paginator = Paginator(rule, self._origin, credential, listing)
        # A console test may run as a write what is registered as a read.
        alone = not attempt.read_only or listing.given.get(rule.get("size_param")) is not None

        async def send(page: Request, deadline: Deadline) -> Response:
            return await self.http.send_async(page, replace(attempt, deadline=deadline), credential)

        kind = InferredPages if rule.get("inferred") and attempt.read_only else Pages
        if kind is InferredPages:
            request = self._storing_file(request, attempt, endpoint.reply)  # It may be no list at all.
        reader = kind(paginator, endpoint, attempt, self.limits.reply_bytes)
        return await reader.read(request, send, 1 if alone else int(rule.get("max_pages", DEFAULT_MAX_PAGES)))

    def _prepare(self, endpoint: Endpoint, attempt: Attempt) -> tuple[Request, RequestAuth]:
        credential = self.http.credential(attempt.login)
        if attempt.job_location:
            # The endpoint's fixed headers may name a version or a tenant.
            request = self.http.request(attempt, "GET", "", endpoint.headers)
            return at_location(request, with_key(attempt.job_location, credential)), credential
        return self.http.requests.call(endpoint, attempt, credential), credential
