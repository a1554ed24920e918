"""The base class of list pages, with their columns and filters. An invalid address gives a message, not an error."""

from collections.abc import Callable, Iterable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.exceptions import DisallowedModelAdminLookup, DisallowedModelAdminToField
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from unfold.admin import ModelAdmin
from unfold.contrib.filters.admin import TextFilter
from unfold.views import ChangeList

from reach_base.pages.days import DAY_SUFFIXES
from reach_base.pages.display import badge, shown

_FILTER_SUFFIXES = ("", "__exact", "__isnull", *DAY_SUFFIXES)
_Narrow = Callable[[QuerySet[Any], str], QuerySet[Any]]


def column(field: str, title: Any) -> Callable[[Any], Any]:
    return admin.display(description=title, ordering=field)(lambda row: shown(getattr(row, field)))


def badge_column(field: str, title: Any) -> Callable[[Any], Any]:
    """Return a column that shows a field with choices as a badge."""

    @admin.display(description=title, ordering=field)
    def cell(row: Any) -> str:
        return badge(getattr(row, field), getattr(row, f"get_{field}_display")())

    return cell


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
