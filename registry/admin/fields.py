"""The form field for one property of a kind's schema."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.db import models
from django.utils.translation import gettext_lazy as _
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from audit.admin.display import yaml_text
from audit.admin.forms import (
    LinesField,
    LongTextField,
    SecretField,
    SelectField,
    SwitchField,
    TextField,
    TicksField,
    YamlField,
)
from registry.kinds.base import Document, all_names
from registry.models import Person, Team
from registry.roles import Role

Choices = Iterable[tuple[str, Any]]
# Text that may be longer than this gets a box of several lines.
LINE_LENGTH = 200


def named_choices(names: Iterable[str]) -> Choices:
    return [(name, name) for name in sorted(names)]


def person_choices() -> Choices:
    return named_choices(Person.objects.values_list("username", flat=True))


def approver_choices() -> Choices:
    people = Person.objects.filter(groups__name__in=(Role.APPROVER, Role.ADMIN), is_active=True)
    teams = (f"team:{name}" for name in all_names(Team))
    return [*named_choices({person.username for person in people}), *named_choices(teams)]


def implied_choices(rule: Document, column: Any) -> Choices | None:
    """The names of a related model, or the values of an enum under the column's labels."""
    if isinstance(column, models.ForeignKey):
        return named_choices(all_names(column.related_model))
    labels = dict(getattr(column, "choices", None) or ())
    return [(value, labels.get(value, value)) for value in rule["enum"]] if "enum" in rule else None


def is_list_of_texts(rule: Document) -> bool:
    return rule.get("type") == "array" and rule.get("items", {}).get("type") == "string"


def field_for(rule: Document, value: Any, choices: Choices | None, **options: Any) -> forms.Field:
    """Limits are left to the kind's own checks, so that a form and a manifest get the same answer."""
    kind = rule.get("type")
    if rule.get("writeOnly"):
        return SecretField(**options)
    if choices is not None and kind == "array":
        # What is stored stays on offer, or saving the form would drop it.
        return TicksField(choices=list(dict([*choices, *named_choices(value or ())]).items()), initial=value, **options)
    if choices is not None:
        blank = [] if rule.get("default") else [("", _("Choose…") if options["required"] else _("None"))]
        return SelectField(choices=list(dict([*blank, *choices]).items()), initial=value, **options)
    if kind == "boolean":
        options["required"] = False
        return SwitchField(initial=value, **options)
    if kind == "integer":
        return forms.IntegerField(widget=UnfoldAdminIntegerFieldWidget, initial=value, **options)
    if kind == "string":
        return (LongTextField if rule.get("maxLength", 0) > LINE_LENGTH else TextField)(initial=value, **options)
    if is_list_of_texts(rule):
        return LinesField(initial="\n".join(value or ()), **options)
    return YamlField(initial="" if value is None or value == {} == rule.get("default") else yaml_text(value), **options)
