"""Services and their credentials."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from audit.admin.display import badge, lines, row_link
from audit.admin.lists import choice_filter, column
from registry import ownership, secrets
from registry.adapters import adapter_class, adapter_names
from registry.admin.adapter_help import adapter_help
from registry.admin.base import person_of
from registry.admin.fields import Choices, named_choices
from registry.admin.kinds import KindAdmin
from registry.kinds.base import Document
from registry.models import Credential, Service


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
        (_("Connection"), {"fields": ("adapter", "config", "credentials", "capabilities")}),
    )
    labels = {"config": _("Settings"), "capabilities": _("Capabilities")}
    help_texts = {
        "team": _("Its owners can see the service and edit descriptions."),
        "config": adapter_help(
            _("YAML or JSON, such as base_url: https://crm.example/api. Secrets belong in a credential."),
            lambda adapter: {adapter.name: adapter.service_schema},
        ),
    }

    def choices_for(self, name: str) -> Choices | None:
        return named_choices(adapter_names()) if name == "adapter" else super().choices_for(name)

    def notices(self, request: HttpRequest, row: Service) -> Iterator[Any]:
        yield from (_moved(credential) for credential in row.credentials.all() if secrets.is_stale(credential))
        yield from super().notices(request, row)

    def value_of(self, request: HttpRequest, row: Service, name: str) -> Any:
        if name != "capabilities":
            return super().value_of(request, row, name)
        visible = ownership.visible_capabilities(person_of(request))
        return lines(map(row_link, visible.filter(routes__service=row).distinct()))

    @admin.display(description=_("address"))
    def address(self, service: Service) -> str:
        return ", ".join(adapter_class(service.adapter).addresses(service.config))

    @admin.display(description=_("credentials"))
    def credentials(self, service: Service) -> str:
        return lines(map(row_link, service.credentials.all()))


@admin.register(Credential)
class CredentialAdmin(KindAdmin):
    introduction = _("How the gateway logs in to a service. A secret can be replaced, but never read back.")
    list_display = ("name", "service", "type", "access", "usable", column("secret_set_at", _("secret set")))
    list_filter = (service_filter("service__name"), "access")
    fieldsets = (
        (None, {"fields": ("name", "description", "service", "access")}),
        (_("Login"), {"fields": ("type", "config", "secret", "usable", "secret_set_at", "variable")}),
    )
    labels = {"config": _("Settings"), "secret": _("Secret")}
    help_texts = {
        "secret": _("The key, token or password. Leave it blank to keep the stored one."),
        "config": adapter_help(
            _("YAML or JSON, such as name: X-API-Key. This is shown to people, so keep the secret out of it."),
            lambda adapter: {f"{adapter.name}: {name}": schema for name, schema in adapter.credential_schemas.items()},
        ),
    }

    def get_queryset(self, request: HttpRequest) -> QuerySet[Credential]:
        return ownership.visible_credentials(person_of(request)).select_related("service")

    def choices_for(self, name: str) -> Choices | None:
        if name != "type":
            return super().choices_for(name)
        return named_choices({type_ for each in adapter_names() for type_ in adapter_class(each).credential_schemas})

    def form_fields(self, request: HttpRequest, row: Credential | None) -> dict[str, forms.Field]:
        fields = super().form_fields(request, row)
        if row is None:
            fields["secret"].required, fields["secret"].help_text = True, _("The key, token or password.")
        return fields

    def document_from(self, form: forms.Form, row: Credential | None) -> Document:
        document = super().document_from(form, row)
        # Each of these needs a secret from the form, which is then no longer the variable's.
        if {"secret", "service", "type"}.intersection(form.changed_data):
            document.pop("secret_env", None)
        return document

    def state_of(self, row: Credential) -> Any:
        # A secret typed for one address must not be bound to another that the service has moved to since.
        return [super().state_of(row), secrets.current_addresses(row)]

    def notices(self, request: HttpRequest, row: Credential) -> Iterator[Any]:
        if secrets.is_stale(row):
            yield _moved(row)
        yield from super().notices(request, row)

    @admin.display(description=_("status"))
    def usable(self, credential: Credential) -> str:
        return badge("moved", _("Service moved")) if secrets.is_stale(credential) else badge("ready", _("Stored"))

    @admin.display(description=_("read from the variable"))
    def variable(self, credential: Credential) -> str:
        return credential.secret_env


def _moved(credential: Credential) -> str:
    addresses = ", ".join(secrets.current_addresses(credential))
    return _(
        "The service has moved to %(addresses)s. Credential %(name)s is not sent there until an admin enters "
        "its secret again."
    ) % {"addresses": addresses, "name": credential}
