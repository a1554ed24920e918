"""What a test's page shows: how the call stands, its raw reply, and what the form's shaping makes of that."""

from contextlib import suppress
from typing import Any

from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from reach_base.encryption import DecryptionFailed
from reach_base.pages.display import badge, moment
from reach_base.pages.readable import laid_out
from reach_base.problems import InvalidInput, Problem
from reach_base.redaction.secrets import redact
from reach_base.schemas.inference import field_paths, infer_schema
from reach_base.text.field_paths import path_text
from reach_base.trimming import trim
from reach_site.console.catalogue.parameters import parameters
from registry.manifests.kinds.base import Document
from registry.manifests.kinds.shaping import CAPABILITY_FIELDS
from routing.calls.envelope import call_envelope
from routing.calls.models import Call
from routing.calls.states import Status
from routing.results import preview

SHOWN_BYTES = 32 * 1024
OFFERED_FIELDS = 200


class TestReply:
    def __init__(self, call: Call | None, document: Document) -> None:
        self.call, self._document = call, document
        self.envelope: dict[str, Any] = {}
        with suppress(DecryptionFailed):
            self.envelope = call_envelope(call) if call else {}
        self.succeeded = self.envelope.get("status") == Status.SUCCESS
        self._raw = call.full_result if call and self.succeeded else None
        # The schema and the paths are those of the reply once it is renamed.
        renaming = preview(self._raw, {name: document[name] for name in ("rename",) if name in document})
        self._inferred = infer_schema(renaming.stages.get("rename", self._raw))

    def with_schema(self, choice: str) -> Document:
        """The entry with the chosen output schema. Raises `InvalidInput`."""
        if choice == "inferred":
            if not self.succeeded:
                raise InvalidInput(
                    Problem("output_schema", _("There is no reply to take the fields from. Run a test."))
                )
            return self._document | {"output_schema": self._inferred}
        return {name: value for name, value in self._document.items() if (name, choice) != ("output_schema", "none")}

    def state(self) -> dict[str, Any]:
        if not (self.call and self.envelope):
            return {}
        error = self.envelope["error"] or {}
        return {
            "badge": badge(self.envelope["status"]),
            "at": moment(self.call.created_at),
            "params": _shown(params) if (params := self.call.readable_request.get("params")) else "",
            "raw": _shown(self._raw) if self.succeeded else "",
            "upstream": _shown(error["upstream"]) if "upstream" in error else "",
            "call": self.call,
            **self.envelope,
        }

    def shaped(self, choice: str) -> dict[str, Any]:
        if not self.succeeded:
            return {}
        document = self.with_schema(choice)
        seen = preview(self._raw, {name: document[name] for name in CAPABILITY_FIELDS if name in document})
        masked = [each.get("field") if isinstance(each, dict) else each for each in document.get("mask", ())]
        paths = [path_text(path) for path in field_paths(self._inferred)][:OFFERED_FIELDS]
        return {
            "problems": [*map(str, seen.problems), *filter(None, [seen.error])],
            "result": seen.result,
            "value": _shown(seen.result.value) if seen.result else "",
            "has_secrets": seen.result and redact(seen.result.value) != seen.result.value,
            "types": list(parameters(self._inferred.get("items", self._inferred))),
            "fields": [(path, path in masked, path in document.get("summary_fields", ())) for path in paths],
        }


def _shown(value: Any) -> str:
    part, omitted = trim(value, SHOWN_BYTES)
    return format_html("{}{}", laid_out(redact(part)), format_html_join("", "<p>{}</p>", zip(omitted)))
