"""Credentials."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from audit.admin.display import badge
from audit.admin.lists import column
from registry import ownership, secrets
from registry.adapters import adapter_class, adapter_names
from registry.admin.adapter_help import adapter_help
from registry.admin.base import person_of
from registry.admin.fields import Choices, named_choices
from registry.admin.kinds import KindAdmin
from registry.admin.services import moved_notice, service_filter
from registry.kinds.base import Document
from registry.models import Credential


@admin.register(Credential)
class CredentialAdmin(KindAdmin):
    introduction = _("How the gateway logs in to a service. A secret can be replaced, but never read back.")
    list_display = ("name", "service", "type", "access", "usable", column("secret_set_at", _("secret set")))
    list_filter = (service_filter("service__name"), "access")
    fieldsets = (
        (None, {"fields": ("name", "description", "service", "access", "mapped_to")}),
        (_("Login"), {"fields": ("type", "config", "secret", "usable", "secret_set_at", "variable")}),
    )
    labels = {"config": _("Settings"), "secret": _("Secret"), "mapped_to": _("Mapped to")}
    help_texts = {
        "mapped_to": _(
            "Who uses it, if the service chooses credentials by agent or end user. One subject a line: "
            "an agent's name, type:assistant, user:alice or group:finance."
        ),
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
            yield moved_notice(row)
        yield from super().notices(request, row)

    @admin.display(description=_("status"))
    def usable(self, credential: Credential) -> str:
        return badge("moved", _("Service moved")) if secrets.is_stale(credential) else badge("ready", _("Stored"))

    @admin.display(description=_("read from the variable"))
    def variable(self, credential: Credential) -> str:
        return credential.secret_env
