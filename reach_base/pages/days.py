"""Choosing a range of days in the viewer's time zone: shortcuts such as Yesterday, and the filter of lists."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from django import forms
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import DateTimeField, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext as _
from unfold.widgets import INPUT_CLASSES

from reach_base.times import start_of_day

# A list's filter on a time has two parameters: the field's name with each of these.
DAY_SUFFIXES = ("__first_day", "__last_day")


class Shortcut(NamedTuple):
    label: str
    url: str
    is_current: bool


class Days(NamedTuple):
    label: str
    first: date
    last: date


def shortcuts() -> dict[str, Days]:
    """Return the named ranges of days, as they are today in the viewer's time zone."""
    today = timezone.localdate()
    yesterday, end_of_last_month = today - timedelta(days=1), today.replace(day=1) - timedelta(days=1)
    return {
        "today": Days(_("Today"), today, today),
        "yesterday": Days(_("Yesterday"), yesterday, yesterday),
        "week": Days(_("Last 7 days"), today - timedelta(days=6), today),
        "month": Days(_("Last 30 days"), today - timedelta(days=29), today),
        "last-month": Days(_("Last month"), end_of_last_month.replace(day=1), end_of_last_month),
    }


def shortcut_links(url_for: Callable[[date, date], str], first: date | None, last: date | None) -> list[Shortcut]:
    """Return the shortcuts as links, marking the one that is the range from `first` to `last`."""
    return [
        Shortcut(days.label, url_for(days.first, days.last), (days.first, days.last) == (first, last))
        for days in shortcuts().values()
    ]


def day_field(label: Any, **options: Any) -> forms.DateField:
    widget = forms.DateInput({"type": "date", "class": " ".join([*INPUT_CLASSES, "dark:scheme-dark"])})
    return forms.DateField(label=label, widget=widget, **options)


class DaysFilter(admin.FieldListFilter):
    """Narrows a list to a range of the viewer's days. Django's own has no Yesterday, and takes no chosen day."""

    template = "console/days_filter.html"

    def expected_parameters(self) -> list[Any]:
        return [self.field_path + suffix for suffix in DAY_SUFFIXES]

    @cached_property
    def form(self) -> forms.Form:
        given: dict[str, Any] = self.used_parameters
        form = forms.Form({name: values[-1] for name, values in given.items()})
        labels = zip(self.expected_parameters(), (_("First day"), _("Last day")), strict=True)
        form.fields = {name: day_field(label, required=False) for name, label in labels}
        return form

    @cached_property
    def days(self) -> tuple[date | None, date | None]:
        if not self.form.is_valid():
            raise IncorrectLookupParameters
        first, last = self.form.cleaned_data.values()
        if first and last and last < first:
            self.form.add_error(self.expected_parameters()[1], _("This is before the first day."))
        return first, last

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        (first, last), zone = self.days, timezone.get_current_timezone()
        if first:
            queryset = queryset.filter(**{f"{self.field_path}__gte": start_of_day(first, zone)})
        if last:
            queryset = queryset.filter(**{f"{self.field_path}__lt": start_of_day(last + timedelta(days=1), zone)})
        return queryset

    def choices(self, changelist: Any) -> Iterator[Any]:
        names = self.expected_parameters()

        def url_for(*days: date) -> str:
            return changelist.get_query_string(dict(zip(names, days, strict=True)))

        yield Shortcut(_("Any day"), changelist.get_query_string(remove=names), not any(self.days))
        yield from shortcut_links(url_for, *self.days)


admin.FieldListFilter.register(lambda field: isinstance(field, DateTimeField), DaysFilter, take_priority=True)
