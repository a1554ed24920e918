"""Puts a value into an element exactly, and reads one out as text."""

from typing import Any

from playwright.async_api import Locator

from registry.adapters.base import Config
from registry.adapters.errors import AdapterError, BusinessRefusal, ServiceFault
from registry.adapters.http.arguments import scalar_text

_OPTIONS = "(list) => [...list.options ?? []].filter((it) => !it.disabled).map((it) => [it.index, it.value, it.label])"
_HELD = "(field) => (field.control ?? field).value ?? field.innerText"
_ONE_LINE = "(field) => (field.control ?? field).tagName == 'INPUT'"
# One pass, so that a list cannot change between its rows, and nothing over the limit leaves the page.
_READ = """(root, {each, fields, attribute, limit}) => {
    const isField = (it) => ["INPUT", "TEXTAREA", "SELECT"].includes(it.tagName);
    const isTick = (it) => it.tagName == "INPUT" && ["checkbox", "radio"].includes(it.type);
    const text = (it) => attribute ? it.getAttribute(attribute)
        : isTick(it) ? it.checked : isField(it) ? it.value : (it.innerText ?? it.textContent).trim();
    const field = (item, selector) => {
        const found = item.querySelectorAll(selector);
        if (found.length > 1) throw new Error("strict mode violation");
        return found.length ? text(found[0]) : null;
    };
    const one = (item) => fields ? fields.map((selector) => field(item, selector)) : text(item);
    const value = each ? [...root.querySelectorAll(each)].map(one) : one(root);
    return new Blob([JSON.stringify(value)]).size > limit ? null : [value];
}"""


class Unfit(Exception):
    """The message follows the step's name."""

    def __init__(self, message: str, kind: type[AdapterError], code: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code


async def enter(element: Locator, kind: str, value: Any) -> None:
    if kind == "check":
        await element.set_checked(value)
    elif kind == "select":
        await _select(element, scalar_text(value))
    else:
        await _fill(element, scalar_text(value))


async def read(element: Locator, step: Config, limit: int) -> Any:
    fields = step.get("fields")
    asked = {"each": step.get("each"), "attribute": step.get("attribute"), "limit": limit}
    if not (found := await element.evaluate(_READ, asked | {"fields": list(fields.values()) if fields else None})):
        raise Unfit(f"reads more than the limit of {limit:,} bytes", ServiceFault, "reply_too_large")
    if not fields:
        return found[0]
    rows = [dict(zip(fields, row, strict=True)) for row in (found[0] if "each" in step else found)]
    return rows if "each" in step else rows[0]


async def _fill(field: Locator, text: str) -> None:
    # In a field of one line, a line break is the Enter key.
    if ("\n" in text or "\r" in text) and await field.evaluate(_ONE_LINE):
        raise _refused("has a line break, and the field takes one line")
    await field.fill(text)
    if await field.evaluate(_HELD) != text.replace("\r\n", "\n"):
        raise _refused("has a value that the field would cut or change")


async def _select(choices: Locator, text: str) -> None:
    options = await choices.evaluate(_OPTIONS)
    fitting = [at for at, value, _ in options if value == text][:1] or [at for at, _, label in options if label == text]
    if len(fitting) != 1:
        raise _refused("has a value that names several options" if fitting else "has a value that is not an option")
    await choices.select_option(index=fitting[0])


def _refused(message: str) -> Unfit:
    return Unfit(message, BusinessRefusal, "invalid_params")
