"""A call's files while it runs: those that it sends are opened, and those in its reply are stored for its caller."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from secrets import token_hex
from typing import Any

from django.db import Error as DatabaseError
from django.db import transaction

from reach_base import exact_json, reply_limits
from reach_base.event_loop import will_block
from reach_base.files.content import MAX_VALUE_BYTES, File, NewFile, base64_length
from reach_base.files.echoes import EchoFinder
from reach_base.files.references import Description, references_in, steps_in, value_at, with_values
from reach_base.redaction.secrets import Scrubber
from reach_base.schemas.parts import Path
from registry.adapters.base import Attempt, Reply
from registry.adapters.errors import NotSent
from routing.calls.models import Call
from routing.calls.targets import Target
from routing.files.models import Owner
from routing.files.reading import FileLost, open_described
from routing.files.writing import FileWriter, NotStored, hold_files, store_files
from routing.results.fields import InvalidResult
from routing.results.shaping import Result

MAX_FILES_A_RESULT = 1000

_BLOB_FIELDS = {"encoding", "data", "content_type", "filename", "uri"}
_MASKED = "The reply is a file, which this tool withholds because its masks cannot look inside one."
_ECHOED = "The reply is withheld, as a file in it holds the service's credential."


def with_contents(call: Call, target: Target, attempt: Attempt) -> Attempt:
    """Put each file's content in its place in the parameters, or a marker where the adapter streams it."""
    params, contents, streamed = dict(attempt.params), {}, {}
    for path, reference in references_in(params):
        if reference in call.request["files"] and (place := target.capability.file_params.place_of(params, path)):
            described = value_at(params, place.path)
            with _before_sending():
                if (file := open_described(described)) is None:
                    raise FileLost
                if place.is_streamed(target.service.adapter, attempt.endpoint):
                    # Hexadecimal is base64 that no format needs to escape.
                    streamed[data := token_hex(16)] = file
                else:
                    data = _base64(file, place.url_safe)
            contents[place.path] = place.sent(described, data)
    return replace(attempt, params=with_values(params, contents), streamed=streamed)


def _base64(file: File, url_safe: bool) -> str:
    reply_limits.reserve_memory(base64_length(file.size) * reply_limits.MEMORY_A_BYTE)
    return (base64.urlsafe_b64encode if url_safe else base64.b64encode)(b"".join(file.pieces())).decode()


@contextmanager
def _before_sending() -> Iterator[None]:
    try:
        yield
    except FileLost:
        raise NotSent("A file of the call has been removed or altered.", code="file_gone", transient=False) from None
    except DatabaseError:
        raise NotSent("A file of the call could not be read from the database.", code="file_unavailable") from None


class ReplyFile:
    """Stores a file as the adapter receives it. Raises `InvalidResult`, as the service has answered by then."""

    def __init__(self, call: Call, target: Target, filename: str, content_type: str, size: int | None) -> None:
        if target.capability.shaping.masks:
            raise InvalidResult(_MASKED, code="file_withheld")
        secrets = target.service.known_secrets(target.credential)
        self._call, self._echoes = call, EchoFinder(secrets)
        filename, content_type = Scrubber(secrets)([filename, content_type])
        with _storing():
            self._writer = FileWriter(_owner(call), filename, content_type, size, reuse=True)

    def write(self, piece: bytes) -> None:
        if self._echoes.finds(piece):
            self.discard()
            raise InvalidResult(_ECHOED, code="file_withheld")
        with _storing():
            self._writer.write(piece)

    def finish(self) -> Description:
        with _storing():
            described = self._writer.finish()
            _hold_for_run(self._call, [described])
        return described

    def discard(self) -> None:
        self._writer.discard()


def without_contents(call: Call, target: Target, reply: Reply) -> Reply:
    """Store the files that a reply has in base64, and describe each in its place. Raises `InvalidResult`."""
    if not reply.may_hold_files or b'"encoding":"base64"' not in exact_json.dumps(reply.value):
        return reply
    will_block()
    if not (files := dict(_files_in(reply.value, ()))):
        return reply
    if target.capability.shaping.masks:
        if () in files:
            raise InvalidResult(_MASKED, code="file_withheld")
        note = "; ".join(filter(None, (reply.truncated, "its files, as the tool's masks cannot look inside one")))
        return replace(reply, value=with_values(reply.value, dict.fromkeys(files)), truncated=note)
    try:
        stored = _store(call, target, list(files.values()))
    except InvalidResult as error:
        # A write's reply, such as the messages that it took from a queue, cannot be asked for again.
        if call.is_write and error.code != "file_withheld":
            return reply
        raise
    described = {path: _with_uri(each, value_at(reply.value, path)) for path, each in zip(files, stored, strict=True)}
    return replace(reply, value=with_values(reply.value, described))


def with_original(call: Call, target: Target, original: NewFile, result: Result) -> Result:
    """Add `meta.file` to the result of a text file, unless that would show more than the result does or has no room."""
    shaping = target.capability.shaping
    if not (shaping.masks or shaping.kept):
        with suppress(InvalidResult):
            return replace(result, meta=result.meta | {"file": _store(call, target, [original])[0]})
    return result


def _store(call: Call, target: Target, files: list[NewFile]) -> list[Description]:
    secrets = target.service.known_secrets(target.credential)
    echoes, scrub = EchoFinder(secrets), Scrubber(secrets)
    if any(echoes.finds(file.content) for file in files):
        raise InvalidResult(_ECHOED, code="file_withheld")
    if len(files) > MAX_FILES_A_RESULT:
        message = f"The reply holds more than {MAX_FILES_A_RESULT:,} files, which is the limit."
        raise InvalidResult(message, code="reply_too_large")
    with _storing():
        stored = store_files(
            _owner(call), [NewFile(scrub(name), scrub(kind), content) for name, kind, content in files]
        )
        _hold_for_run(call, stored)
    return stored


def _files_in(value: Any, path: Path) -> Iterator[tuple[Path, NewFile]]:
    match value:
        case {"encoding": "base64", "data": str(data)} if value.keys() <= _BLOB_FIELDS:
            name, kind = value.get("filename") or value.get("uri") or "", value.get("content_type") or ""
            # What is not base64 stays as it came. So does one in which an echoed secret has been masked.
            with suppress(ValueError):
                content = base64.b64decode("".join(data.split()), validate=True)
                if not path or "content_type" in value or len(content) > MAX_VALUE_BYTES:
                    yield path, NewFile(str(name), str(kind), content)
        case _:
            for step, item in steps_in(value):
                if isinstance(item, dict | list):
                    yield from _files_in(item, (*path, step))


def _with_uri(described: Description, blob: dict[str, Any]) -> dict[str, Any]:
    return {**described, "uri": blob["uri"]} if "uri" in blob else dict(described)


def _owner(call: Call) -> Owner:
    return Owner(call.agent_id, call.user)


def _hold_for_run(call: Call, files: list[Description]) -> None:
    """Keep a step's files until its outermost run has ended, as any later step may need them."""
    if not (run_id := call.run_id):
        return
    while outer := Call.objects.filter(pk=run_id).values_list("run_id", flat=True).first():
        run_id = outer
    with transaction.atomic():
        hold_files((each["file"] for each in files), run_id)


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except NotStored as error:
        raise InvalidResult(str(error), code=error.code) from None
    except DatabaseError:
        message = "The reply's file could not be stored, as the gateway's database failed."
        raise InvalidResult(message, code=NotStored.code, transient=True) from None
