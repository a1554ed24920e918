"""Takes a tool's parameters from a request. A value that the request does not give is left out, never made up."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import regex

from reach_base import exact_json
from reach_base.deadline import matched_within
from reach_base.problems import InvalidInput
from reach_base.schemas import Schema, compile_pattern, declared_names
from reach_base.schemas.parts import applying
from reach_base.text.triggers import PATTERN_SECONDS, folded, has_phrase
from registry.snapshot import CapabilityEntry
from routing.search import llm
from routing.search.terms import spelled_out

# A value has no spaces or quotes and ends before a sentence's punctuation. Chinese runs up to it without a space.
_WORD = regex.compile(r"""[^\s\p{Han}"'“”‘’「」()（）\[\],，、。;；!！?？：]+""")
# A pattern that ordinary words fit says nothing about which word is meant.
_ORDINARY = ("my", "the", "what", "order", "Show", "status", "available")
# One that these fit would take the 3 of "my last 3 orders" for an order's number.
_COUNTS = ("3", "10", "100")
# What may stand between a parameter's name and its value.
_LABEL_END = r"(?:[\s_]*(?:id|number|no|is)\b)*[\s.:=#：]*"
_NUMBER = regex.compile(r"(?<![A-Za-z0-9.])-?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?")
_DATES = ("date", "date-time", "time")


def fill(
    tool: CapabilityEntry, text: str, given: Mapping[str, Any], groups: Mapping[str, str], wanted_text: str = ""
) -> dict[str, Any]:
    """Gather a call's parameters from the caller, then a trigger's groups, the schema's patterns and the model.

    Patterns search only `wanted_text`, the request without what it forbids. The language model reads all of it, since
    "do not notify anyone" may be a parameter's value.
    """
    root, names = tool.input_schema, declared_names(tool.input_schema)
    rules = {name: _rules_of(root, [root], name) for name in names}
    params = {name: _typed(value, rules[name]) for name, value in groups.items()} | tool.aliases.restore(dict(given))
    params |= _by_pattern(wanted_text or text, {name: rules[name] for name in names if name not in params}, params)
    if llm.is_set() and (wanted := [name for name in names if name not in params]):
        with suppress(llm.NoAnswer):
            (offered, quotes), said = llm.fill(text, tool), folded(text)
            quoted = {name for name, words in quotes.items() if has_phrase(said, folded(words))}
            params |= {
                name: offered[name]
                for name in wanted
                if name in offered and _is_grounded(offered[name], root, rules[name], said, name in quoted)
            }
    return params


def missing(tool: CapabilityEntry, params: Mapping[str, Any]) -> list[str]:
    return [name for name in tool.input_schema.get("required", ()) if name not in params]


def _rules_of(root: Mapping[str, Any], parents: list[Any], name: str) -> list[dict[str, Any]]:
    return applying(root, [part.get("properties", {}).get(name) for part in applying(root, parents)])


def _typed(text: str, rules: list[dict[str, Any]]) -> Any:
    """Convert text to its parameter's declared type. What does not convert stays text, for validation to name."""
    if types := [rule["type"] for rule in rules if "type" in rule]:
        allowed = Schema({"anyOf": [{"type": each} for each in types]})
        with suppress(InvalidInput):
            if allowed.problems(text) and not allowed.problems(value := exact_json.loads_strict(text)):
                return value
    return text


def _by_pattern(text: str, rules: dict[str, list[dict[str, Any]]], taken: Mapping[str, Any]) -> dict[str, str]:
    """Take the words that fit a parameter's pattern, where no other word fits it and no other parameter the word."""
    words = {word.rstrip(".:") for word in _WORD.findall(text)} - {"I", "A", "a", *map(str, taken.values())}
    fitting = {name: set(_fitting(words, parts, name, text)) for name, parts in rules.items()}
    claimed = [word for found in fitting.values() for word in found]
    return {name: word for name, found in fitting.items() for word in found if len(found) == claimed.count(word) == 1}


def _fitting(words: set[str], rules: list[dict[str, Any]], name: str, text: str) -> Iterator[str]:
    with suppress(TimeoutError):
        for pattern in (compile_pattern(rule["pattern"]) for rule in rules if "pattern" in rule):
            fits = partial(_fits, pattern)
            if any(map(fits, _ORDINARY)):
                continue
            found = {word for word in words if word and fits(word)}
            numbers = set(filter(str.isdecimal, found)) if any(map(fits, _COUNTS)) else set()
            # With one number named, another may still be a second value.
            yield from found if any(_is_named(number, name, text) for number in numbers) else found - numbers


def _fits(pattern: "regex.Pattern[str]", word: str) -> bool:
    return bool(matched_within(PATTERN_SECONDS, lambda **limits: pattern.fullmatch(word, **limits)))


def _is_named(number: str, name: str, text: str) -> bool:
    """Whether the text labels a number with the parameter's name, as "order number: 17" does for `order_id`."""
    label = regex.sub(r" (id|number|no)$", "", folded(spelled_out(name)))
    spaced = r"[\s_-]*".join(map(regex.escape, label.split()))
    return bool(regex.search(rf"(?<![a-z]){spaced}{_LABEL_END}{number}(?![0-9])", text, regex.IGNORECASE))


def _is_grounded(value: Any, root: Mapping[str, Any], rules: list[dict[str, Any]], text: str, is_quoted: bool) -> bool:
    """Whether a model's value stands in the request. A choice, switch or date may be read from words that do."""
    if isinstance(value, dict):
        parts = [(item, _rules_of(root, rules, name)) for name, item in value.items()]
    elif isinstance(value, list):
        parts = [(item, applying(root, [rule.get("items") for rule in rules])) for item in value]
    elif value is None or value == "":
        return False
    elif isinstance(value, bool):
        return is_quoted
    elif any("const" in each or (is_quoted and ("enum" in each or each.get("format") in _DATES)) for each in rules):
        return True
    elif isinstance(value, str):
        return has_phrase(text, folded(value))
    else:
        return any(Decimal(number.replace(",", "")) == value for number in _NUMBER.findall(text))
    return bool(parts) and all(_is_grounded(item, root, own, text, is_quoted) for item, own in parts)
