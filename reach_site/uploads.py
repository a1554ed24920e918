"""Lets the import form send a large file, once its sender is known to be someone who may import."""

from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpResponseBase, HttpResponseRedirect

from reach_site.bridge import Bridge, Message, PageHandler, Receive
from reach_site.console.refused_forms import stay_on_page

UPLOAD_PATH = "/admin/import/"
# Reading a large description takes many times its size in memory.
UPLOAD_THREADS = 4


class UploadBridge(Bridge):
    def __init__(self, handler: PageHandler, pages: Bridge) -> None:
        super().__init__(handler, UPLOAD_THREADS, settings.FILE_UPLOAD_MAX_MEMORY_SIZE)
        self._pages = pages

    async def respond(self, scope: Message, receive: Receive) -> HttpResponseBase:
        # Whoever may open the form may send it. Anyone else gets that refusal, and their body is never read.
        headers = [(name, value) for name, value in scope["headers"] if not name.startswith(b"content-")]
        opening = scope | {"method": "GET", "headers": headers}
        form = await self._pages.respond(opening, _no_body)
        if form.status_code != 200:
            return stay_on_page(WSGIRequest(await self._pages.read(opening, _no_body)), form) or form
        response = await super().respond(scope, receive)
        return HttpResponseRedirect(f"{UPLOAD_PATH}?too_large", status=303) if response.status_code == 413 else response


async def _no_body() -> Message:
    return {"type": "http.request"}
