"""What search knows of one tool. It is worked out once for each version."""

import hashlib
from collections import Counter
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from reach_base import exact_json
from reach_base.redaction.sensitive_fields import takes_secrets
from reach_base.schemas.parts import walk
from reach_base.text.measures import estimate_tokens
from registry.snapshot import CapabilityEntry
from routing.search.formats import plain_tool
from routing.search.intent.tools import Purpose, purpose_of
from routing.search.terms import spelled_out, terms

# How much a term counts in each place, a description's being 1.
NAME_WEIGHT = 2.0
PARAMETER_WEIGHT = 0.3
CHOICE_WEIGHT = 0.8
EXAMPLE_WEIGHT = 0.2
# An imported schema can describe thousands of fields, which would drown what the tool is for.
MAX_PARAMETERS = 100
MAX_CHOICES = 100
CHOICES_ENCODED = 10


class Parameter(NamedTuple):
    name: str
    description: str
    choices: list[str]


class Document:
    def __init__(self, tool: CapabilityEntry) -> None:
        self.tool = tool

    def weighted_terms(self) -> dict[str, float]:
        """The tool's terms, each weighted by where and how often it occurs."""
        tool, parameters = self.tool, self._parameters()
        keywords = (word for trigger in tool.triggers for word in trigger.get("keywords", ()))
        places = [
            (NAME_WEIGHT, [tool.name]),
            (1.0, [tool.description, *tool.tags, *keywords]),
            (PARAMETER_WEIGHT, [f"{each.name} {each.description}" for each in parameters]),
            (CHOICE_WEIGHT, [choice for each in parameters for choice in each.choices]),
            (EXAMPLE_WEIGHT, tool.examples),
        ]
        weights: dict[str, float] = {}
        for weight, texts in places:
            for term, count in Counter(terms(" ".join(texts))).items():
                weights[term] = weights.get(term, 0) + weight * count
        return weights

    def descriptions(self) -> list[str]:
        """The texts to encode: with the parameters only named, and with them described. Their mean beats either."""
        head, parameters = f"{spelled_out(self.tool.name)}: {self.tool.description}", self._parameters()
        named = (" ".join([each.name, *each.choices[:CHOICES_ENCODED]]) for each in parameters)
        described = (
            f"{each.name}: {each.description} {', '.join(each.choices[:CHOICES_ENCODED])}" for each in parameters
        )
        return [f"{head} {', '.join(named)}", " ".join([head, *described])] if parameters else [head]

    @cached_property
    def digest(self) -> bytes:
        """A hash that changes when the tool's vector would."""
        return hashlib.sha256(exact_json.dumps([self.descriptions(), self.tool.examples])).digest()

    @cached_property
    def tokens(self) -> int:
        """What listing it costs a model."""
        return estimate_tokens(exact_json.dumps_text(plain_tool(self.tool)))

    @cached_property
    def takes_secrets(self) -> bool:
        return takes_secrets(self.tool.input_schema)

    @cached_property
    def purpose(self) -> Purpose:
        return purpose_of(self.tool, (choice for each in self._parameters() for choice in each.choices))

    def _parameters(self) -> list[Parameter]:
        parts = (part for _, part in walk(self.tool.input_schema) if isinstance(part, dict))
        rules = (item for part in parts for item in part.get("properties", {}).items() if isinstance(item[1], dict))
        parameters = []
        for name, rule in islice(rules, MAX_PARAMETERS):
            choices = [each for each in rule.get("enum", ())[:MAX_CHOICES] if isinstance(each, str)]
            parameters.append(Parameter(spelled_out(name), rule.get("description", ""), choices))
        return parameters
