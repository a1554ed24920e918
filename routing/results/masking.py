"""Hides what a capability's `mask` names, in results and in errors."""

import re
import time
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from reach_base import exact_json
from reach_base.deadline import checkpoint, matched_within, paced
from reach_base.long_text import CHARACTERS_A_STEP, folded, has_match
from reach_base.redaction.presets import PRESETS
from reach_base.redaction.secrets import MASK, looks_sensitive
from reach_base.redaction.summaries import MAX_HIDDEN, MIN_ECHO_LENGTH, Summariser
from reach_base.schemas import PATTERN_SECONDS, compile_pattern
from reach_base.text.field_paths import Path
from registry.adapters.errors import AdapterError
from registry.snapshot.shaping import SEPARATORS, Mask, Masks, Shaping, plain_name, without_separators
from routing.results.fields import InvalidResult

# Each text earns the patterns this much more time: far more than an honest one needs, whatever the result's size.
SECONDS_A_TEXT, SECONDS_A_CHARACTER = 5e-5, 1e-6
# A result has few kinds of object, unless its keys are data.
MAX_LAYOUTS = 1000

_BARE_NUMBER = re.compile(r"[\d +().-]{7,25}[Xx]?")
# Text that spells out a field has one of these. Most text has none, and needs no closer look.
_STRUCTURE = re.compile(r"[:=<>,;|\t\r\n]")


class _Rules:
    """What the masks do at one place in a result. It is worked out once, for all the values there."""

    def __init__(self, masks: Masks, shaping: Shaping) -> None:
        self.masks = masks
        # Masks whose path ends here. The others are still looking for their field.
        arrived = [mask for mask in masks if not mask.path]
        self.hides_all = any(mask.hides_all for mask in arrived)
        self.patterns = [mask.pattern for mask in arrived if mask.pattern]
        self.presets = [preset for preset in PRESETS if any(mask.preset == preset for mask in arrived)]
        self.searches_text = bool(self.patterns or self.presets)
        # The masked fields that a text here could spell out.
        self.sought = [(mask, name) for mask in masks for name in shaping.masked_names.get(mask.path, ())]

    @cached_property
    def summariser(self) -> Summariser:
        return Summariser(self.presets)


class _Layout(NamedTuple):
    """How to mask an object that has certain keys. The records of a list usually share one."""

    # For each key in order: the key to show, and the rules and path of its value.
    fields: list[tuple[str, _Rules, Path]]
    masks_keys: bool


class Masker:
    """Masks one result, and notes where it hid something."""

    def __init__(self, shaping: Shaping) -> None:
        self._shaping = shaping
        self._seconds_left = PATTERN_SECONDS
        self._rules: dict[Masks, _Rules] = {}
        self._layouts: dict[tuple[_Rules, Path, tuple[str, ...]], _Layout] = {}
        # Where something was hidden, in order.
        self.places: dict[Path, None] = {}
        # The paths, as the owner wrote them, whose field was there.
        self.found: set[str] = set()

    def masked(self, value: Any, masks: Masks) -> Any:
        """Return a masked copy. Raises `TimeoutError` if the patterns take too long over it."""
        return self._masked(value, self._rules_for(masks), ())

    def _masked(self, value: Any, rules: _Rules, path: Path) -> Any:
        if value is None or not rules.masks:
            return value
        if rules.hides_all:
            self.places[path] = None
            return self._blanked(value, rules)
        if isinstance(value, str):
            name = path[-1] if path else ""
            shown = MASK if self._holds_masked_field(value, rules) else self._text(value, rules, name)
        elif isinstance(value, dict):
            fields, masks_keys = self._layout(value, rules, path)
            if masks_keys:
                self.places[path] = None
            pairs = zip(paced(fields), value.values(), strict=True)
            return {key: self._masked(item, below, at) for (key, below, at), item in pairs}
        elif isinstance(value, list):
            return [self._masked(item, rules, path) for item in paced(value)]
        elif isinstance(value, bool) or not rules.searches_text:
            return value
        else:
            shown = value if self._text(text := str(value), rules, path[-1] if path else "", value) == text else MASK
        if shown != value:
            self.places[path] = None
        return shown

    def _blanked(self, value: Any, rules: _Rules) -> Any:
        """Replace every value with the mask, and keep the structure."""
        if isinstance(value, dict):
            pairs = zip(paced(self._layout(value, rules, ()).fields), value.values(), strict=True)
            return {key: self._blanked(item, below) for (key, below, _), item in pairs}
        if isinstance(value, list):
            return [self._blanked(item, rules) for item in paced(value)]
        # A number becomes text too: a 0 in its place would be believed.
        return None if value is None else MASK

    def _rules_for(self, masks: Masks) -> _Rules:
        return self._rules.get(masks) or self._rules.setdefault(masks, _Rules(masks, self._shaping))

    def _layout(self, record: dict[str, Any], rules: _Rules, path: Path) -> _Layout:
        if layout := self._layouts.get(known_as := (rules, path, tuple(record))):
            return layout
        fields, masks_keys = [], False
        for number, key in enumerate(paced(record), 1):
            below = self._shaping.masks_below(rules.masks, key)
            if below != rules.masks:
                self.found.update(mask.field for mask in below if not mask.path)
            shown = self._shown_key(key, number, record, rules)
            masks_keys |= shown != key
            fields.append((shown, self._rules_for(below), (*path, shown)))
        layout = _Layout(fields, masks_keys)
        if len(self._layouts) < MAX_LAYOUTS:
            self._layouts[known_as] = layout
        return layout

    def _shown_key(self, key: str, number: int, record: dict[str, Any], rules: _Rules) -> str:
        """Mask a key that is data, such as an address, and keep it unique. A name, such as `line1`, stays whole."""
        shown = key if key in self._shaping.declared_names else self._text(key, rules, "")
        if shown == key or (key.isidentifier() and shown != MASK):
            return key
        shown = f"{shown} {number}"
        while shown in record:
            shown = f"_{shown}"
        return shown

    def _holds_masked_field(self, text: str, rules: _Rules) -> bool:
        """Whether the text is an object written out, with a masked field in it. Nothing in it has been renamed."""
        if not (rules.sought and has_match(_STRUCTURE, text := folded(text))):
            return False
        checkpoint(len(text) // CHARACTERS_A_STEP)
        letters, holds = without_separators(text), False
        for mask, name in rules.sought:
            if name not in letters or not has_match(_field_pattern(name), text):
                continue
            # Away from where the path leads, `?id=2` in a link is no `customer.id`.
            steps = map(self._shaping.with_old_names, mask.path if mask.floats else ())
            if all(any(each in letters for each in names) for names in steps):
                self.found.add(mask.field)
                holds = True
        return holds

    def _text(self, text: str, rules: _Rules, name: str, number: Any = None) -> str:
        """Apply the presets and patterns to a field's text. `number` is the value, if the text spells one."""
        by_presets = _by_presets(text, rules, name, number) if rules.presets else text
        by_patterns = self._by_patterns(text, rules.patterns) if rules.patterns else text
        if text in (by_presets, by_patterns):
            return by_patterns if by_presets == text else by_presets
        # If the order matters, one has cut into what the other should find, and would leave a part of it.
        by_both = self._by_patterns(by_presets, rules.patterns)
        return by_both if by_both == _by_presets(by_patterns, rules, name, None) else MASK

    def _by_patterns(self, text: str, patterns: list[str]) -> str:
        pieces, done = [], 0
        for start, end in sorted(span for pattern in patterns for span in self._matches(pattern, text)):
            pieces.append(text[done:start] + MASK if start >= done else "")
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def _matches(self, pattern: str, text: str) -> list[tuple[int, int]]:
        """Find the spans that a pattern matches, and charge the time to this result's allowance."""
        self._seconds_left += SECONDS_A_TEXT + SECONDS_A_CHARACTER * len(text)
        if self._seconds_left <= 0:
            raise TimeoutError
        compiled, started = compile_pattern(pattern), time.thread_time()
        spans = matched_within(
            self._seconds_left,
            lambda **limits: [found.span() for found in compiled.finditer(text, **limits) if found[0]],
        )
        self._seconds_left -= time.thread_time() - started
        return spans


def masked_error(error: AdapterError, scrub: Callable[[Any], Any], shaping: Shaping) -> tuple[str, Any]:
    """Return an error's message and body, masked. An error has its own shape, so fields are found by name."""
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


def _by_presets(text: str, rules: _Rules, name: str, number: Any) -> str:
    if _BARE_NUMBER.fullmatch(text):
        # As in the history, the field's name tells a phone number from a tracking number.
        field = {"" if looks_sensitive(name) else name[-64:]: text if number is None else number}
        return str(*rules.summariser(field, 1024)[0].values())
    for preset in rules.presets:
        if len(text) >= CHARACTERS_A_STEP:
            checkpoint(len(text) // CHARACTERS_A_STEP)
        text = PRESETS[preset](text)
    return text


@lru_cache(maxsize=1024)
def _field_pattern(plain: str) -> re.Pattern[str]:
    """Match the field of this plain name in `folded` text, as JSON, XML or CSV would write it."""
    name = "_*" + f"[{SEPARATORS}]?".join(map(re.escape, plain))
    as_key = rf"(?<!\w){name}[\\\"')]{{0,4}} ?[:=>]|<(\w+:)?{name}\s"
    as_column = rf"(?:^|[,;\t|])\"?{name}\"?[,;\t|\r\n]"
    return re.compile(f"{as_key}|{as_column}")


def _texts_under(value: Any, names: set[str], inside: bool = False) -> set[str]:
    """Collect the values, as text, of the fields with these plain names at any depth."""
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
    """Mask the named fields, and any text that repeats one's value. Masking only a part could spoil a match."""
    if isinstance(value, dict):
        return {
            key: MASK if plain_name(key) in names else _without_fields(item, names, echoes)
            for key, item in paced(value.items())
        }
    if isinstance(value, list):
        return [_without_fields(item, names, echoes) for item in paced(value)]
    if isinstance(value, str):
        text = folded(value)
        tells = any(echo in value for echo in echoes) or any(has_match(_field_pattern(name), text) for name in names)
        return MASK if tells else value
    return MASK if value is not None and str(value) in echoes else value
