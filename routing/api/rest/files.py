"""The routes that store a file, give it back and remove it. No file is ever whole in memory."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db import Error as DatabaseError
from django.http import HttpResponse, HttpResponseBase
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from approvals.downloads import attached_file
from reach_base.files.names import content_type_problem, filename_problem, media_type
from reach_base.pages.downloads import download
from reach_base.problems import Problem
from reach_base.times import timestamp
from routing.api.http import UPLOAD_LENGTH, UPLOAD_TYPE
from routing.api.rest.base import AgentView, PersonView, rendered
from routing.api.rest.openapi import TEXT, component, envelopes
from routing.calls.errors import Failure, Refusal, forbidden
from routing.calls.gate.authentication import in_context
from routing.calls.request import ID, malformed
from routing.calls.retention.files import give_up_file
from routing.files.forms import BadForm, FormWriter
from routing.files.models import Owner, StoredFile
from routing.files.reading import find_files, open_described, open_file
from routing.files.writing import CHUNK_BYTES, FileTooLarge, FileWriter, NoRoom, NotStored
from routing.policy.caller import Decision

_USER = {"user_id": ID | {"description": "The end user whose file it is. A task token names its own."}}
_CONTENT = {(200, "*/*"): OpenApiResponse({}, "The file's bytes.")}
_FILENAME = TEXT | {"maxLength": 255, "description": "Its name, with no folder."}
_NO_FILE = Failure(
    "no_such_file",
    "There is no such file.",
    "Files expire. Use a key of the same agent, and give the user_id for whom the file was stored.",
    "gate",
)
_REFUSALS = {
    BadForm: (400, "Send it as curl -F file=@scan.pdf does, with any user_id in the URL's query."),
    FileTooLarge: (413, "Send a smaller file."),
    NoRoom: (429, "Remove files with DELETE /v1/files/{id}, or wait for them to expire."),
    NotStored: (409, "Send the file again."),
}


class _OwnerView(AgentView):
    tag = "Files"
    query_schemas = _USER

    def owner(self, query: dict[str, Any]) -> Owner:
        caller, context = in_context(self.snapshot, self.caller, {name: query[name] for name in _USER.keys() & query})
        if caller.user and not caller.user.enabled:
            raise forbidden(Decision(["the user is disabled"], code="user_disabled"))
        return Owner(caller.agent.id, context.get("user_id", ""))

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, NotStored):
            status, hint = _REFUSALS[type(exc)]
            exc = Refusal(status, Failure(exc.code, str(exc), hint, "request"))
        return super().handle_exception(exc)


@dataclass(frozen=True)
class Upload:
    """Asks the server to read the body into a file. It needs a thread only while it stores a chunk."""

    view: _OwnerView
    writer: FileWriter | FormWriter

    async def receive(self, body: AsyncIterator[bytes], run: Callable[[Callable[[], Any]], Awaitable[Any]]) -> Response:
        gathered = bytearray()
        try:
            async for piece in body:
                gathered += piece
                if len(gathered) >= CHUNK_BYTES:
                    await run(partial(self.writer.write, bytes(gathered)))
                    gathered.clear()
            return await run(lambda: self._finish(bytes(gathered)))
        except (NotStored, DatabaseError) as error:
            failure = error
            await run(self.writer.discard)
            return await run(lambda: rendered(self.view.handle_exception(failure)))
        except Exception:
            await run(self.writer.discard)
            raise

    def _finish(self, rest: bytes) -> Response:
        self.writer.write(rest)
        described = self.writer.finish()
        reply = {**described, "expires_at": timestamp(self.writer.row.expires_at)}
        return rendered(Response(reply, 201, headers={"Location": f"/v1/files/{described['file']}"}))


class FilesView(_OwnerView):
    query_schemas = _USER | {"filename": _FILENAME}

    @extend_schema(
        operation_id="upload_file",
        request={"application/octet-stream": {"type": "string", "format": "binary"}},
        responses={201: component("File"), **envelopes(409, 429)},
    )
    def post(self, request: Request) -> Response:
        """Store a file.

        The body is the file's bytes, and `Content-Type` is its type. A multipart form with just one file
        is taken too. Give the reply's `file` to a tool.
        """
        query, content_type = self.read_query(), request.META[UPLOAD_TYPE]
        is_form = media_type(content_type) == "multipart/form-data"
        if media_type(content_type) == "application/x-www-form-urlencoded":
            content_type = ""  # What curl and urllib send when they are told no type.
        filename = query.get("filename", "")
        if problem := filename_problem(filename) or (content_type and content_type_problem(content_type)):
            raise malformed(Problem("file", problem))
        reply: Any = Response()
        writer = FormWriter if is_form else FileWriter
        reply.upload = Upload(self, writer(self.owner(query), filename, content_type, request.META[UPLOAD_LENGTH]))
        return reply


class FileView(_OwnerView):
    http_method_names = ["get", "delete", "head"]

    @extend_schema(operation_id="download_file", responses={**_CONTENT, **envelopes(404)})
    def get(self, request: Request, id: str) -> HttpResponseBase:
        """Get a file's bytes.

        `id` is the `file` of an upload or of a result.
        """
        file = open_file(self._find(id))
        return download(request, file, file.content_type)

    @extend_schema(operation_id="delete_file", responses={204: None, **envelopes(404)})
    def delete(self, request: Request, id: str) -> HttpResponse:
        """Remove a file before it expires.

        A call that is waiting with it still gets it.
        """
        give_up_file(self._find(id).pk)
        return HttpResponse(status=204)

    def _find(self, reference: str) -> StoredFile:
        if row := find_files(self.owner(self.read_query()), [reference]).get(reference):
            return row
        raise Refusal(404, _NO_FILE)


class ApprovalFileView(PersonView):
    @extend_schema(operation_id="download_approval_file", responses={**_CONTENT, **envelopes(404)})
    def get(self, request: Request, task_id: str, id: str) -> HttpResponseBase:
        """Get a file of a call that waits for this person."""
        described = attached_file(self.person, task_id, id)
        if (file := described and open_described(described)) is None:
            hint = "Use a task_id and one of its files from /v1/approvals."
            raise Refusal(404, Failure(_NO_FILE.code, _NO_FILE.message, hint, "approval"))
        return download(request, file)
