"""Turns a service's reply into what the model is shown."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from django.conf import settings

from reach_base import exact_json
from reach_base.deadline import NEVER, Deadline, OutOfTime, enforced
from reach_base.problems import Problem, printable
from reach_base.schemas import MAX_REPLY_STEPS, Schema
from reach_base.text.field_paths import Path, Placeholder, overlaps, parse_path, path_text, values_at
from reach_base.trimming import ELLIPSIS, trim
from registry.adapters.base import Reply
from registry.manifests.kinds.shaping import CAPABILITY_FIELDS, capability_problems
from registry.snapshot import CapabilityEntry, ServiceEntry
from registry.snapshot.shaping import Shaping
from registry.snapshot.shown_schema import shown_schema
from routing.results import fields
from routing.results.beside import meta_beside
from routing.results.fields import InvalidResult
from routing.results.masking import Masker
from routing.results.outline import outline

MAX_LENGTH = 500
# So that one long value does not fill the line.
MAX_VALUE_LENGTH = 120
MAX_LISTED = 5
MISSING = "?"


# Keys can be data, so there may be any number of masked places. Past this many characters their parents are named.
MAX_MASKED_LENGTH = 2000

# Is told each stage's manifest field, and the value after it.
Watcher = Callable[[str, Any], None]


_FIELDS = Schema({"type": "object", "properties": CAPABILITY_FIELDS})


def summary_of(value: Any, template: list[str | Placeholder]) -> str:
    """Fill in a `summary_template`, as one short line."""
    line = "".join(piece if isinstance(piece, str) else _fill_placeholder(piece, value) for piece in template)
    return printable(" ".join(line.split()), MAX_LENGTH)


def _fill_placeholder(placeholder: Placeholder, value: Any) -> str:
    path = placeholder.path
    found = (part for part in values_at(value, path) if part is not None)
    if placeholder.counts:
        # A field that is missing is not the same as one with no items.
        parents = list(values_at(value, path[:-1]))
        present = not path or any(isinstance(parent, dict) and path[-1] in parent for parent in parents)
        return str(sum(1 for _ in found)) if present else MISSING
    texts = [_text(part) for part in islice(found, MAX_LISTED + 1)]
    return ", ".join([*texts[:MAX_LISTED], ELLIPSIS] if len(texts) > MAX_LISTED else texts) if texts else MISSING


def _text(value: Any) -> str:
    text = exact_json.as_text(value)
    return text[:MAX_VALUE_LENGTH] + ELLIPSIS if len(text) > MAX_VALUE_LENGTH else text


@dataclass(frozen=True)
class Result:
    value: Any = None
    record_count: int = 0
    # One note for each thing that was left out.
    omitted: tuple[str, ...] = ()
    # The value before it was cut for size, if it was.
    full: Any = None
    # More for the envelope's `meta`.
    meta: dict[str, Any] = field(default_factory=dict)
    # For each path in `mask`, whether the reply had that field. A reply without records shows none to be missing.
    masks_found: dict[str, bool] = field(default_factory=dict)

    @property
    def whole(self) -> Any:
        return self.value if self.full is None else self.full


def shape(reply: Reply, service: ServiceEntry, capability: CapabilityEntry, deadline: Deadline = NEVER) -> Result:
    """Scrub secrets from a reply and shape it.

    Raises `InvalidResult`, also at the deadline: the service has answered, so a write is known to stand.
    """
    try:
        with enforced(deadline):
            # Secrets go first: a cut or a mask through one would leave a part that no longer matches.
            result = run_stages(service.scrub(reply.value), capability.shaping, capability.max_output_size)
            result.meta.update(meta_beside(reply, service.scrub, capability.shaping))
    except OutOfTime:
        raise InvalidResult("The reply is too large to be shaped in the time that was left.", code="timeout") from None
    return replace(result, omitted=(reply.truncated, *result.omitted)) if reply.truncated else result


def shape_stand_in(value: Any, capability: CapabilityEntry, *, fixed: bool, masked: Iterable[str] = ()) -> Result:
    """Shape a fallback's value by the rules of the capability that failed. Raises `InvalidResult`."""
    # Another capability may have masked it already, so it has to fit only the schema that is advertised.
    shaping = replace(capability.shaping, output_schema=None, renames={} if fixed else capability.shaping.renames)
    earlier = [shaping.new_path(parse_path(text)) if text else () for text in masked]
    result = run_stages(value, shaping, capability.max_output_size, already_masked=earlier)
    if Schema(capability.shown_schema or {}).problems(result.whole, MAX_REPLY_STEPS):
        raise InvalidResult("The fallback's result does not fit output_schema.")
    return result


def run_stages(
    value: Any,
    shaping: Shaping,
    max_output_size: int | None,
    watch: Watcher = lambda _stage, _value: None,
    already_masked: Iterable[Path] = (),
) -> Result:
    """Rename, validate, mask, pick, summarise and trim a value, in that order. Raises `InvalidResult`."""
    meta: dict[str, Any] = {}
    try:
        whole, places, found = _check_and_mask(value, shaping, watch)
        value = fields.pick_fields(whole, shaping.kept)
    except TimeoutError:
        raise InvalidResult("The reply is withheld, as a mask's pattern took too long over it.") from None
    except RecursionError:
        raise InvalidResult("The reply is nested too deeply to be shaped.") from None
    if shaping.kept:
        watch("summary_fields", value)
    if masked := [path for path in (*already_masked, *places) if overlaps(path, shaping.kept)]:
        meta["masked"] = _place_names(masked)
    if shaping.template:
        meta["summary"] = summary_of(value, shaping.template)
        watch("summary_template", meta["summary"])
    page_bytes = int(max_output_size or settings.REACH_MAX_RESULT_BYTES)
    shown, omitted = trim(value, page_bytes)
    watch("max_output_size", shown)
    if omitted:
        meta |= {"page_bytes": page_bytes, "shape": outline(value)}
    count = fields.record_count(shown, whole)
    paths = (mask.field for mask in shaping.masks if mask.field)
    masks_found = {path: path in found for path in paths if count or path in found}
    return Result(shown, count, tuple(omitted), value if omitted else None, meta, masks_found)


def _check_and_mask(value: Any, shaping: Shaping, watch: Watcher) -> tuple[Any, Iterable[Path], Collection[str]]:
    """Rename, validate and mask. Return the value, where something was hidden, and which masks found their field."""
    if shaping.renames:
        value = fields.rename_fields(value, shaping.renames)
        watch("rename", value)
    if shaping.output_schema is not None:
        fields.validate(value, shaping)
        watch("output_schema", value)
    if not shaping.masks:
        return value, (), ()
    masker = Masker(shaping)
    value = masker.masked(value, shaping.masks_at_top)
    watch("mask", value)
    return value, masker.places, masker.found


def _place_names(paths: list[Path]) -> list[str]:
    """Name the masked places, or their parents if there are too many. The empty name is the result itself."""
    depth = max(map(len, paths))
    while True:
        names = list(dict.fromkeys(path_text(path[:depth]) for path in paths))
        if sum(map(len, names)) <= MAX_MASKED_LENGTH:
            return names
        depth -= 1


@dataclass
class Preview:
    # What saving would refuse. With any, nothing was run.
    problems: list[Problem] = field(default_factory=list)
    # The value after each stage that is set and has passed, by its manifest field, in order.
    stages: dict[str, Any] = field(default_factory=dict)
    # Why the call would fail with `invalid_result`.
    error: str = ""
    result: Result | None = None
    # What agents would be told to expect.
    output_schema: dict[str, Any] | None = None


def preview(value: Any, document: dict[str, Any]) -> Preview:
    """Shape an example as a capability's manifest entry would. Only the entry's shaping fields have to be there."""
    if problems := exact_json.value_problems(document) or _FIELDS.problems(document) or capability_problems(document):
        return Preview(problems)
    shaping = Shaping.of(document)
    seen = Preview(output_schema=shown_schema(shaping))
    try:
        seen.result = run_stages(value, shaping, document.get("max_output_size"), seen.stages.__setitem__)
    except InvalidResult as error:
        seen.error = error.message
    return seen
