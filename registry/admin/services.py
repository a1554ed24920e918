"""Services and their credentials."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from reach_base.pages.display import lines, row_link
from reach_base.pages.lists import choice_filter
from registry.access import ownership
from registry.adapters import adapter_class, adapter_names
from registry.admin.adapter_help import adapter_help
from registry.admin.base import person_of
from registry.admin.fields import Choices, approver_choices, named_choices, person_choices
from registry.admin.kinds import KindAdmin
from registry.admin.stops import is_stopped, stop_links, stop_notices, stopped_badge
from registry.credentials import secrets
from registry.manifests.kinds.base import all_names
from registry.manifests.kinds.resilience import SERVICE_FIELDS
from registry.models import Credential, Pause, Service, Team


def service_filter(lookup: str) -> type[admin.SimpleListFilter]:
    """Offers only the services that the person may see."""
    return choice_filter(
        "service",
        _("service"),
        lambda request: ownership.visible_services(person_of(request)).values_list("name", "name"),
        lambda rows, name: rows.filter(pk__in=rows.filter(**{lookup: name}).values("pk")),
    )


@admin.register(Service)
class ServiceAdmin(KindAdmin):
    introduction = _("The systems that agents reach: where each one is, and which protocol it speaks.")
    list_display = ("name", "summary", "adapter", "address", "team", "switch")
    list_select_related = ("team",)
    list_filter = ("adapter", "enabled")
    readonly_fields = ("adapter",)
    fieldsets = (
        (None, {"fields": ("name", "description", "team", "enabled")}),
        (_("Connection"), {"fields": ("adapter", "config", "credentials_by", "credentials", "capabilities")}),
        (_("Who decides"), {"fields": ("approvers", "publishers")}),
        (_("Limits and health"), {"fields": tuple(SERVICE_FIELDS)}),
    )
    labels = {
        "capabilities": _("Capabilities"),
        "approvers": _("Approvers"),
        "publishers": _("Publishers"),
        "credentials_by": _("Choice of credential"),
    }
    help_texts = {
        "team": _("Its owners see the service, edit descriptions and propose other changes."),
        "publishers": _(
            "Besides admins, they publish proposed capabilities of this service. They accept no addresses."
        ),
        "credentials_by": _("By agent or by end user, a caller with no mapped credential is refused."),
        "approvers": _("For capabilities that name none. With none ticked, any approver decides. Admins always may."),
        "config": adapter_help(
            _(
                "YAML or JSON, such as base_url: https://crm.example/api. Secrets belong in a credential. "
                "“Register a tool” has a form for each adapter's settings."
            ),
            lambda adapter: {adapter.name: adapter.service_schema},
        ),
    }

    def guided_url(self, row: Service | None) -> str:
        return reverse("register:service", args=[row.name]) if row else f"{reverse('register:start')}#new-service"

    def choices_for(self, name: str) -> Choices | None:
        if name == "approvers":
            return approver_choices()
        if name == "publishers":
            return [*person_choices(), *named_choices(f"team:{team}" for team in all_names(Team))]
        return named_choices(adapter_names()) if name == "adapter" else super().choices_for(name)

    def links(self, request: HttpRequest, row: Service) -> list[tuple[Any, str]]:
        return [*super().links(request, row), *stop_links(request, Pause.Scope.SERVICE, [row.name])]

    def notices(self, request: HttpRequest, row: Service) -> Iterator[Any]:
        yield from stop_notices(request, services=[row.name])
        if cause := adapter_class(row.adapter).unavailable:
            yield _("Its calls fail: %s.") % cause
        yield from (moved_notice(credential) for credential in row.credentials.all() if secrets.is_stale(credential))
        yield from super().notices(request, row)

    def value_of(self, request: HttpRequest, row: Service, name: str) -> Any:
        if name != "capabilities":
            return super().value_of(request, row, name)
        visible = ownership.visible_capabilities(person_of(request))
        return lines(map(row_link, visible.filter(routes__service=row).distinct()))

    @admin.display(description=_("status"), ordering="enabled")
    def switch(self, row: Service) -> str:
        return stopped_badge() if row.enabled and is_stopped(Pause.Scope.SERVICE, row.name) else super().switch(row)

    @admin.display(description=_("address"))
    def address(self, service: Service) -> str:
        return ", ".join(adapter_class(service.adapter).addresses(service.config))

    @admin.display(description=_("credentials"))
    def credentials(self, service: Service) -> str:
        return lines(map(row_link, service.credentials.all()))


def moved_notice(credential: Credential) -> str:
    addresses = ", ".join(secrets.current_addresses(credential))
    return _(
        "The service has moved to %(addresses)s. Credential %(name)s is not sent there until "
        "its secret is entered again."
    ) % {"addresses": addresses, "name": credential}
