"""Hides what a capability's `mask` names, in results and in errors."""

import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from reach_base import exact_json
from reach_base.deadline import checkpoint, matched_within, paced
from reach_base.redaction.presets import PRESETS
from reach_base.redaction.secrets import MASK, looks_sensitive
from reach_base.redaction.summaries import MAX_HIDDEN, MIN_ECHO_LENGTH, Summariser
from reach_base.schemas import PATTERN_SECONDS, compile_pattern
from reach_base.text.field_paths import Path
from registry.adapters.errors import AdapterError
from registry.snapshot.shaping import SEPARATORS, Mask, Masks, Shaping, folded, plain_name
from routing.results.fields import InvalidResult

# Each text earns the patterns this much more time: far more than an honest one needs, whatever the result's size.
SECONDS_A_TEXT, SECONDS_A_CHARACTER = 5e-5, 1e-6
# A preset gets through this many in about the time that one value takes to mask.
CHARACTERS_A_STEP = 100

_BARE_NUMBER = re.compile(r"[\d +().-]{7,25}[Xx]?")
# Text that spells out a field has one of these. Most text has none, and needs no closer look.
_STRUCTURE = re.compile(r"[:=<>,;|\t\r\n]")


class Masker:
    """Masks one value. Raises `TimeoutError` if the patterns take too long over it."""

    def __init__(self, shaping: Shaping) -> None:
        self._declared_names = shaping.declared_names
        self._shaping = shaping
        self._seconds_left = PATTERN_SECONDS
        # Where something was hidden, in order.
        self.places: dict[Path, None] = {}
        # The paths, as the owner wrote them, whose field was there.
        self.found: set[str] = set()

    def masked(self, value: Any, masks: Masks, path: Path = ()) -> Any:
        if not masks or value is None:
            return value
        if any(mask.hides_all for mask in masks):
            self.places[path] = None
            return self._blanked(value, masks)
        if isinstance(value, list):
            return [self.masked(item, masks, path) for item in paced(value)]
        if isinstance(value, dict):
            keys = self._keys(value, masks)
            if any(key != shown for key, shown in keys.items()):
                self.places[path] = None
            return {
                shown: self.masked(value[key], self._masks_below(masks, key), (*path, shown))
                for key, shown in paced(keys.items())
            }
        shown = self._scalar(value, masks, path[-1] if path else "")
        if shown != value:
            self.places[path] = None
        return shown

    def _masks_below(self, masks: Masks, key: str) -> Masks:
        below = self._shaping.masks_below(masks, key)
        if below != masks:
            self.found.update(mask.field for mask in below if not mask.path)
        return below

    def _blanked(self, value: Any, masks: Masks) -> Any:
        if isinstance(value, dict):
            keys = self._keys(value, masks)
            return {shown: self._blanked(value[key], self._masks_below(masks, key)) for key, shown in keys.items()}
        if isinstance(value, list):
            return [self._blanked(item, masks) for item in paced(value)]
        # A number becomes text too: a 0 in its place would be believed.
        return None if value is None else MASK

    def _keys(self, fields: dict[str, Any], masks: Masks) -> dict[str, str]:
        """A key can be data, such as an address. A name, such as `line1`, must not lose a part to a pattern."""
        if all(mask.path for mask in masks):
            return {key: key for key in fields}
        keys = {}
        for number, key in enumerate(paced(fields), 1):
            shown = key if key in self._declared_names else self._text(key, masks, "")
            is_name = shown == key or (key.isidentifier() and shown != MASK)
            keys[key] = key if is_name else f"{shown} {number}"
            while not is_name and keys[key] in fields:
                keys[key] = f"_{keys[key]}"
        return keys

    def _scalar(self, value: Any, masks: Masks, name: str) -> Any:
        if isinstance(value, str):
            return MASK if self._holds_masked_field(value, masks) else self._text(value, masks, name)
        if isinstance(value, bool) or all(mask.path for mask in masks):
            return value
        return value if self._text(str(value), masks, name, value) == str(value) else MASK

    def _holds_masked_field(self, text: str, masks: Masks) -> bool:
        """Whether the text is an object written out, with a masked field in it. Nothing in it has been renamed."""
        if not _STRUCTURE.search(text := folded(text)):
            return False
        checkpoint(len(text) // CHARACTERS_A_STEP)
        letters, shaping, holds = SEPARATORS.sub("", text), self._shaping, False
        for mask in masks:
            for name in shaping.masked_names.get(mask.path, ()):
                if name not in letters or not _spells_out(text, name):
                    continue
                # Away from where the path leads, `?id=2` in a link is no `customer.id`.
                steps = map(shaping.with_old_names, mask.path if mask.floats else ())
                if all(any(each in letters for each in names) for names in steps):
                    self.found.add(mask.field)
                    holds = True
        return holds

    def _text(self, text: str, masks: Masks, name: str, number: Any = None) -> str:
        if not (here := [mask for mask in masks if not mask.path]):
            return text
        presets = [preset for preset in PRESETS if any(mask.preset == preset for mask in here)]
        by_presets = _by_presets(text, presets, name, number) if presets else text
        by_patterns = self._by_patterns(text, here)
        if text in (by_presets, by_patterns):
            return by_patterns if by_presets == text else by_presets
        # If the order matters, one has cut into what the other should find, and would leave a part of it.
        by_both = self._by_patterns(by_presets, here)
        return by_both if by_both == _by_presets(by_patterns, presets, name, None) else MASK

    def _by_patterns(self, text: str, masks: list[Mask]) -> str:
        pieces, done = [], 0
        for start, end in sorted(span for mask in masks if mask.pattern for span in self._matches(mask.pattern, text)):
            pieces.append(text[done:start] + MASK if start >= done else "")
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def _matches(self, pattern: str, text: str) -> list[tuple[int, int]]:
        self._seconds_left += SECONDS_A_TEXT + SECONDS_A_CHARACTER * len(text)
        if self._seconds_left <= 0:
            raise TimeoutError
        compiled, started = compile_pattern(pattern), time.thread_time()
        spans = matched_within(
            self._seconds_left,
            lambda limit: [found.span() for found in compiled.finditer(text, timeout=limit) if found[0]],
        )
        self._seconds_left -= time.thread_time() - started
        return spans


def masked_error(error: AdapterError, scrub: Callable[[Any], Any], shaping: Shaping) -> tuple[str, Any]:
    """The message and body. An error has a shape of its own, so a masked field is known by its name at any depth."""
    message, body = scrub([error.message, error.body])
    if not shaping.masks or isinstance(error, InvalidResult):
        return message, body
    paths = (mask.path for mask in shaping.masks_at_top if not (mask.pattern or mask.preset))
    names = {name for path in paths for name in shaping.masked_names[path]}
    everywhere = tuple(Mask((), mask.pattern, mask.preset) for mask in shaping.masks if mask.pattern or mask.preset)
    try:
        echoes = {text for text in _texts_under(body, names) if len(text) >= MIN_ECHO_LENGTH}
        if len(echoes) <= MAX_HIDDEN:
            said = _without_fields([message, body], names, echoes)
            message, body = Masker(shaping).masked(said, everywhere)
            return message, body
    except (TimeoutError, RecursionError):
        pass
    return "The service's answer is withheld, as it could not be masked.", None


def _by_presets(text: str, presets: list[str], name: str, number: Any) -> str:
    if _BARE_NUMBER.fullmatch(text):
        # As in the history, the field's name tells a phone number from a tracking number.
        field = {"" if looks_sensitive(name) else name[-64:]: text if number is None else number}
        return str(*Summariser(presets)(field, 1024)[0].values())
    for preset in presets:
        checkpoint(len(text) // CHARACTERS_A_STEP)
        text = PRESETS[preset](text)
    return text


def _spells_out(text: str, name: str) -> bool:
    """Whether `folded` text has the field of that plain name in it, as JSON, XML or CSV would."""
    return bool(_field_pattern(name).search(text))


@lru_cache(maxsize=1024)
def _field_pattern(plain: str) -> re.Pattern[str]:
    name = "_*" + f"{SEPARATORS.pattern}?".join(map(re.escape, plain))
    as_key = rf"(?<!\w){name}[\\\"')]{{0,4}} ?[:=>]|<(\w+:)?{name}\s"
    as_column = rf"(?:^|[,;\t|])\"?{name}\"?[,;\t|\r\n]"
    return re.compile(f"{as_key}|{as_column}")


def _texts_under(value: Any, names: set[str], inside: bool = False) -> set[str]:
    if isinstance(value, dict):
        return set().union(
            *(_texts_under(item, names, inside or plain_name(key) in names) for key, item in paced(value.items()))
        )
    if isinstance(value, list):
        return set().union(*(_texts_under(item, names, inside) for item in paced(value)))
    if not inside or value is None or isinstance(value, bool):
        return set()
    return {exact_json.as_text(value)}


def _without_fields(value: Any, names: set[str], echoes: set[str]) -> Any:
    """A text that repeats a hidden value goes whole, since cutting into it could spoil a pattern's match."""
    if isinstance(value, dict):
        return {
            key: MASK if plain_name(key) in names else _without_fields(item, names, echoes)
            for key, item in paced(value.items())
        }
    if isinstance(value, list):
        return [_without_fields(item, names, echoes) for item in paced(value)]
    if isinstance(value, str):
        text = folded(value)
        tells = any(echo in value for echo in echoes) or any(_spells_out(text, name) for name in names)
        return MASK if tells else value
    return MASK if value is not None and str(value) in echoes else value
