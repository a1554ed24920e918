"""The base class of list pages, with their columns and filters. An invalid address gives a message, not an error."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.exceptions import DisallowedModelAdminLookup, DisallowedModelAdminToField
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import DateTimeField, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _
from unfold.admin import ModelAdmin
from unfold.contrib.filters.admin import TextFilter
from unfold.views import ChangeList
from unfold.widgets import INPUT_CLASSES

from reach_base.pages.display import badge, shown
from reach_base.times import start_of_day

_Narrow = Callable[[QuerySet[Any], str], QuerySet[Any]]

# A list's filter on a time has two parameters: the field's name with each of these.
DAY_SUFFIXES = ("__first_day", "__last_day")
_FILTER_SUFFIXES = ("", "__exact", "__isnull", *DAY_SUFFIXES)


def column(field: str, title: Any) -> Callable[[Any], Any]:
    return admin.display(description=title, ordering=field)(lambda row: shown(getattr(row, field)))


def computed(title: Any, value: Callable[[Any], Any], ordering: str | None = None) -> Any:
    """Return an attribute for an admin class: a column or a line of its pages that is worked out from the row."""
    return staticmethod(admin.display(description=title, ordering=ordering)(lambda row: value(row)))


def badge_column(field: str, title: Any) -> Callable[[Any], Any]:
    """Return a column that shows a field with choices as a badge."""

    display = admin.display(description=title, ordering=field)
    return display(lambda row: badge(getattr(row, field), getattr(row, f"get_{field}_display")()))


def text_filter(field: str, label: Any, narrow: _Narrow | None = None) -> type[admin.SimpleListFilter]:
    """Return a filter with a box for an exact value, for where listing the values would read the whole table."""

    class Filter(TextFilter):
        title, parameter_name = label, field

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            if not self.value():
                return queryset
            text = self.value().strip()
            return narrow(queryset, text) if narrow else queryset.filter(**{field: text})

    return Filter


def choice_filter(
    name: str, label: Any, choices: Callable[[HttpRequest], Iterable[tuple[str, Any]]], narrow: _Narrow
) -> type[admin.SimpleListFilter]:
    """Return a filter that offers `choices`, and applies the chosen one with `narrow`."""

    class Filter(admin.SimpleListFilter):
        title, parameter_name = label, name

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
            return list(choices(request))

        def has_output(self) -> bool:
            # Django would ignore a filter that has no choices, and list every row.
            return super().has_output() or bool(self.value())

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            return narrow(queryset, value) if (value := self.value()) else queryset

    return Filter


class _BadListQuery(Exception):
    pass


class _ChangeList(ChangeList):
    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        self.model_admin.prepare_list(request, self)

    def url_for_result(self, result: Any) -> str:
        return self.model_admin.row_url(result) or super().url_for_result(result)


class ListAdmin(ModelAdmin):
    # A sentence above the list, saying what its rows are.
    introduction: Any = ""
    list_before_template = "console/introduction.html"
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER

    def row_url(self, row: Any) -> str:
        """Return where a row of the list leads, if that is not its form."""
        return ""

    def prepare_list(self, request: HttpRequest, changelist: Any) -> None:
        """Load whatever the rows of one page need, for all of them at once."""

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return _ChangeList

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Allow only the list's own filters. Django allows any column, so a hash could be read letter by letter."""
        filters: Any = self.list_filter
        fields = (item for item in filters if isinstance(item, str))
        own = (item.parameter_name for item in filters if not isinstance(item, str))
        return lookup in {*own, *(field + suffix for field in fields for suffix in _FILTER_SUFFIXES)}

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        refusals = (IncorrectLookupParameters, DisallowedModelAdminLookup, DisallowedModelAdminToField)
        try:
            return super().get_changelist_instance(request)
        except (*refusals, OverflowError) as error:
            raise _BadListQuery from error

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        context = {"title": self.opts.verbose_name_plural.capitalize(), **(extra_context or {})}
        try:
            return super().changelist_view(request, context)
        except _BadListQuery:
            if not request.GET:
                raise
            messages.error(request, _("That address has a filter or page number that this list does not have."))
            return redirect(request.path)

    def response_action(self, request: HttpRequest, queryset: QuerySet[Any]) -> HttpResponse | None:
        try:
            for selected in request.POST.getlist(ACTION_CHECKBOX_NAME):
                self.opts.pk.clean(selected, None)
        except ValidationError as error:
            raise BadRequest from error
        return super().response_action(request, queryset)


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
