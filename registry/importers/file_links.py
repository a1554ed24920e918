"""Adds a download for each read whose reply describes a file and only links to it, as an attachment's often does."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from registry.importers.operations import Operation, Unusable
from registry.importers.prose import MAX_DESCRIPTION_LENGTH
from registry.importers.schemas.conversion import References
from registry.importers.sources import as_mapping, is_json

_LINK = re.compile(r"(?i)(browser_?)?download_?ur[il]")
_GETS_ONE_THING = re.compile(r"(?i)(?:get|retrieve|read|show|fetch)s? ([^.,;(\n]{1,60})\.?")
_GET_IN_NAME = re.compile(r"Get(?![a-z])|(?<![A-Za-z])get(?![a-z])")


def download_of(read: Operation, responses: Any, references: References) -> Operation | None:
    """Derive the download from an OpenAPI operation and its responses, if they have a link for one."""
    if read.method != "GET" or read.skipped or read.variant or "pages" in read.endpoint:
        return None
    if not (link := next(filter(_LINK.fullmatch, _reply_fields(responses, references)), None)):
        return None
    thing = _GETS_ONE_THING.fullmatch(read.description)
    described = (
        f"Download the file of {thing[1]}"
        if thing
        else f"Download the file that this links to: {read.description or read.key}"
    )
    name, found = _GET_IN_NAME.subn(lambda get: "Download" if get[0] == "Get" else "download", read.identifier, 1)
    return replace(
        read,
        identifier=name if found else f"download_{read.identifier or read.path}",
        variant="download",
        description=described[:MAX_DESCRIPTION_LENGTH],
        endpoint=read.endpoint | {"download_from": link},
        notes=[*read.notes, f"it is not in the description: it fetches the '{link}' that {read.key} gives"],
    )


def _reply_fields(responses: Any, references: References) -> list[str]:
    with suppress(Unusable):
        response = as_mapping(references.follow(as_mapping(responses).get("200")))
        # Swagger 2.0 has the schema in the response itself.
        media = next((each for name, each in as_mapping(response.get("content")).items() if is_json(name)), response)
        return list(as_mapping(as_mapping(references.follow(as_mapping(media).get("schema"))).get("properties")))
    return []
