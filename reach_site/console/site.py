"""The admin site that carries the console."""

from typing import Any

from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject
from unfold.sites import UnfoldAdminSite


class ConsoleSite(UnfoldAdminSite):
    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> Any:
        """Django works out every model's permissions for each page, and our sidebar uses none of that."""
        build = super().get_app_list
        return SimpleLazyObject(lambda: build(request, app_label))
