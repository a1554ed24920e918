"""Follows `$ref` within one description. Nothing outside it is ever fetched."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from reach_base.problems import printable
from registry.importers.operations import Unusable
from registry.manifests.kinds.base import Document

MAX_HOPS = 50

T = TypeVar("T")


class References:
    def __init__(self, document: Document) -> None:
        self._document = document

    def target(self, reference: str) -> Any:
        if not reference.startswith("#"):
            outside = printable(reference.partition("?")[0].rpartition("@")[2])
            raise Unusable(f"refers to '{outside}', outside this file; bundle the description into one file")
        node: Any = self._document
        try:
            for step in steps_of(reference):
                node = node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError, ValueError):
            node = self._document
        if node is self._document:
            raise Unusable(f"refers to '{printable(reference)}', which is not in this file")
        return node

    def follow(self, node: Any) -> Any:
        """What a node stands for. Fields beside a reference replace its target's."""
        for _ in range(MAX_HOPS):
            if not is_reference(node):
                return node
            target, beside = self.target(node["$ref"]), without(node, "$ref")
            node = target | beside if beside and isinstance(target, dict) else target
        raise Unusable("has references that only lead to each other")

    def mapping(self, node: Any, what: str) -> Document:
        if not isinstance(followed := self.follow(node), dict):
            raise Unusable(f"has {what} that is not a mapping")
        return followed


def once(known: dict[str, T], reference: str, work: Callable[[], T], if_recursive: T) -> T:
    """The result of `work` for a reference. Asked again from within that work, it is `if_recursive`."""
    if reference not in known:
        known[reference] = if_recursive
        try:
            known[reference] = work()
        except BaseException:
            del known[reference]
            raise
    return known[reference]


def is_reference(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("$ref"), str)


def steps_of(reference: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/")[1:]]


def without(mapping: Document, *names: str) -> Document:
    return {name: value for name, value in mapping.items() if name not in names}
