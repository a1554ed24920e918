"""Turns the file references in a request's parameters into descriptions of the caller's own files.

Rules, approvers, the duplicate guard and the history so all see a file's name, type, size and digest.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from django.conf import settings

from reach_base.files.content import base64_length
from reach_base.files.names import content_type_problem, filename_problem
from reach_base.files.references import Description, value_at, with_values
from reach_base.problems import InvalidInput, Problem, field_path, invalid
from reach_base.schemas.parts import Path
from registry.snapshot import CapabilityEntry, Snapshot
from registry.snapshot.file_params import FilePlace
from routing.calls.request import Attachments, CallRequest
from routing.files.models import Owner
from routing.files.reading import find_files
from routing.policy.caller import Caller

MAX_FILES = 100

_NOT_THEIRS = "is no file of this caller's: the reference is mistyped, has expired, or is another agent's or user's"


def attached(
    snapshot: Snapshot,
    caller: Caller,
    request: CallRequest,
    tool: CapabilityEntry | None,
    found: list[tuple[Path, str]],
) -> CallRequest:
    """Look up the references that were `found`. `tool` is None for a plan.

    What is wrong is only noted: a repeat must learn what became of its first call, though the file has expired since.
    """
    if len(found) > MAX_FILES:
        problem = Problem("", f"has more than {MAX_FILES} files, which is the limit")
        return replace(request, attachments=Attachments(problems=[problem]))
    owner = Owner(caller.agent.id, request.user)
    # A run holds the files that it has met, and a call those that its fallback is given.
    rows = find_files(owner, (reference for _, reference in found), bool(request.step or request.fallback_for))
    files = {reference: row.description for reference, row in rows.items()}
    if tool is None or tool.flow:
        # Its steps take the references as they are.
        strangers = [Problem(field_path(path), _NOT_THEIRS) for path, reference in found if reference not in files]
        return replace(
            request, unconverted_params=request.given_params, attachments=Attachments(files, problems=strangers)
        )
    attachments = Attachments()
    described = _fill_places(tool, request.params, found, files, attachments)
    attachments.problems.extend(_too_much_for_memory(snapshot, tool, described))
    params = with_values(request.params, {place.path: each for place, each in described.items()})
    return replace(request, params=params, unconverted_params=request.given_params, attachments=attachments)


def _fill_places(
    tool: CapabilityEntry,
    params: dict[str, Any],
    found: list[tuple[Path, str]],
    files: dict[str, Description],
    attachments: Attachments,
) -> dict[FilePlace, Description]:
    described = {}
    for path, reference in found:
        if (place := tool.file_params.place_of(params, path)) is None:
            # The service would get the reference, and keep that as if it were the file. Any other text stays text.
            if reference in files:
                attachments.problems.append(
                    Problem(field_path(path), "takes no file, and this is the reference of one")
                )
            continue
        try:
            described[place] = each = _as_given(files.get(reference), value_at(params, place.path), place)
        except InvalidInput as error:
            attachments.problems.extend(problem.under(field_path(place.path)) for problem in error.problems)
            continue
        attachments.files[reference] = each
        attachments.for_schema[place.path] = place.value(each, "AAAA" * max(1, (place.min_length + 3) // 4))
        attachments.for_adapters[place.path] = place.sent(each, "AAAA")
    return described


def _as_given(stored: Description | None, given: Any, place: FilePlace) -> Description:
    """Describe a file under the name and type that the caller gave it, if any. Raises `InvalidInput`."""
    if stored is None:
        raise invalid(_NOT_THEIRS)
    given = given if isinstance(given, dict) else {}
    name, kind = (given.get(field) or stored[field] for field in ("filename", "content_type"))
    if not (isinstance(name, str) and isinstance(kind, str)):
        raise invalid("must have text as its filename and content_type")
    if problem := filename_problem(name) or content_type_problem(kind):
        raise invalid(problem)
    length = base64_length(stored["size"])
    if place.max_length is not None and length > place.max_length:
        raise invalid(f"takes a file of at most {place.max_length // 4 * 3:,} bytes, and this has {stored['size']:,}")
    if length < place.min_length:
        raise invalid(f"takes at least {place.min_length:,} characters of base64, and this file makes {length:,}")
    return stored | {"filename": name, "content_type": kind}


def _too_much_for_memory(
    snapshot: Snapshot, tool: CapabilityEntry, described: dict[FilePlace, Description]
) -> Iterator[Problem]:
    """Report files that some route would have to send in one message, if they are more than a reply may be."""
    adapters = [(snapshot.services[route.service].adapter, route.endpoint) for route in tool.routes]
    whole = [place for place in described if not all(place.is_streamed(*each) for each in adapters)]
    if sum(described[place]["size"] for place in whole) > (limit := settings.REACH_MAX_REPLY_BYTES):
        yield Problem(field_path(whole[0].path), f"is sent in one piece, so files of at most {limit:,} bytes fit")
