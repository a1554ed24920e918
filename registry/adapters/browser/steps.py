"""The kinds of step, and the address that an `open` step leads to. A parameter only ever supplies a value."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from registry.adapters.base import Config
from registry.adapters.http.endpoint import PLACEHOLDER, PathTemplate, encode_literal, template_problems
from registry.adapters.placeholders import scalar_text

# Each kind of step, with what else it may say.
OPTIONS = {
    "open": (),
    "fill": ("param", "value", "frame"),
    "select": ("param", "value", "frame"),
    "check": ("param", "value", "frame"),
    "click": ("confirm", "frame"),
    "press": ("key", "confirm", "frame"),
    "wait": ("frame",),
    "extract": ("as", "each", "fields", "attribute", "frame"),
}
ENTERING = ("fill", "select", "check")
ACTING = ("click", "press")
LOOKING = ("open", "wait", "extract")


def kind_of(step: Config) -> str:
    return next(kind for kind in OPTIONS if kind in step)


def value_of(step: Config, params: Mapping[str, Any]) -> Any:
    """Return the value that a step enters, or None if its parameter was left out."""
    return params.get(step["param"]) if "param" in step else step["value"]


class Address:
    """The template of an `open` step, such as `/orders/{id}?tab={tab}` or `/#/orders/{id}`."""

    def __init__(self, template: str) -> None:
        self._parts = [part.partition("?") for part in template.split("#", 1)]
        self.placeholders = list(dict.fromkeys(PLACEHOLDER.findall(template)))

    def fill(self, params: Mapping[str, Any]) -> tuple[str, list[str]]:
        """The address, and the placeholders whose values would make it lead elsewhere."""
        texts = {name: scalar_text(params[name]) for name in self.placeholders}
        filled, unsafe = [], []
        for path, mark, query in self._parts:
            path, misleading = PathTemplate(path).fill({name: [text] for name, text in texts.items()})
            pieces = PLACEHOLDER.split(query)
            pieces[::2] = map(encode_literal, pieces[::2])
            pieces[1::2] = [quote(texts[name], safe="") for name in pieces[1::2]]
            filled.append(path + mark + "".join(pieces))
            unsafe += misleading
        return "#".join(filled), unsafe

    def problems(self) -> Iterator[str]:
        yield from template_problems(self._parts[0][0])
        pairs = (pair for _, _, query in self._parts for pair in query.split("&"))
        if any("{" in pair.partition("=")[0] for pair in pairs):
            yield "has a placeholder in the name of a query field; a parameter can only be a value"
