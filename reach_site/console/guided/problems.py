"""Puts each problem beside its field, in the form's words. The checks themselves speak of a manifest's fields."""

import re
from collections.abc import Iterable, Mapping

from django import forms
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_base.problems import Problem
from registry.admin.nested import NestedField
from registry.manifests.labels import KEYWORDS

_PHRASES = [
    (r"input_schema must require", gettext_lazy("tick Required for the parameter")),
    (r"which input_schema does not declare", gettext_lazy("which is not listed under Parameters")),
    (r"in input_schema", gettext_lazy("under Parameters")),
    (r"; write \{preset: .*", gettext_lazy("; tick it under Hide anywhere")),
    (r"; in a manifest.*", ""),
    (r"\ba string\b", gettext_lazy("text")),
    (r"\ban integer\b", gettext_lazy("a whole number")),
    (r"\ban object\b", gettext_lazy("a group of fields")),
]
# Parts of an entry that no single field stands for.
_PARTS = {
    "input_schema": gettext_lazy("Parameters"),
    "output_schema": gettext_lazy("Fields of the reply"),
    "endpoint_config": gettext_lazy("Endpoint"),
    "config": gettext_lazy("Settings"),
    "params": gettext_lazy("Parameters"),
    "properties": "",
}
# The name of a setting, in backticks or with an underscore. What is quoted, or a placeholder, is a person's own text.
_SETTING = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|\{[^{}]*\}|`(\w+)`|(?<![\w:$./-])([a-z]+(?:_[a-z]+)+)\b""")


def show_problems(form: forms.Form, problems: Iterable[Problem]) -> None:
    """Show each problem beside the field whose name is the longest start of its path, or else above the form."""
    labels = form_labels(form)
    for problem in problems:
        path = problem.field.replace("endpoint_config[0]", "endpoint_config")
        fitting = [name for name in form.fields if re.match(rf"{re.escape(name)}($|[.\[])", path)]
        name = max(fitting, key=len, default="")
        inner, field = path.removeprefix(name), form.fields.get(name)
        if isinstance(field, NestedField):
            place = place_in_words(inner, field.labels)
        elif position := re.fullmatch(r"\[(\d+)\]", inner):
            place = _("Line %d") % (int(position[1]) + 1)
        else:
            place = inner.removeprefix(".") if field else place_in_words(inner, KEYWORDS | labels)
        form.add_error(name or None, sentence(place, in_form_words(problem.message, labels)))


def form_labels(form: forms.Form) -> dict[str, object]:
    """Return the form's labels, by the name that each setting has in a manifest."""
    nested = (field.labels for field in form.fields.values() if isinstance(field, NestedField))
    inner = {name: label for labels in nested for name, label in labels.items() if label != name}
    return inner | {name.rpartition(".")[2]: field.label for name, field in form.fields.items() if field.label} | _PARTS


def in_form_words(message: str, labels: Mapping[str, object]) -> str:
    """Replace a manifest's terms and field names in a message with the form's."""
    for pattern, words in _PHRASES:
        message = re.sub(pattern, str(words), message)
    return _SETTING.sub(
        lambda found: f"“{label}”" if (label := labels.get(found[1] or found[2])) else found[0], message
    )


def place_in_words(path: str, labels: Mapping[str, object]) -> str:
    """Put a path such as `[1].open` into words, with items counted from one and a label for each name."""
    steps = re.findall(r"\[(\d+)\]|([^.\[]+)", path.replace(": ", "."))
    words = (_("Item %d") % (int(at) + 1) if at else str(labels.get(name, name)) for at, name in steps)
    return " › ".join(filter(None, words))


def sentence(place: str, message: str) -> str:
    return f"{place}: {message}" if place else capfirst(message)
