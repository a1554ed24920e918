"""The pages of services and their credentials."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from reach_base.pages.display import badge, lines, row_link
from reach_base.pages.lists import choice_filter, column, computed
from registry.access import ownership
from registry.adapters import adapter_class, adapter_names
from registry.adapters.proxies import credential_schemas
from registry.admin.base import person_of
from registry.admin.fields import approver_choices, named_choices, person_choices
from registry.admin.kinds import KindAdmin, adapter_help, adapters_in_use
from registry.admin.links import stop_links, stop_notices
from registry.alerts import expiry_notice, has_expired
from registry.credentials import secrets
from registry.manifests.kinds.base import Document, all_names
from registry.manifests.kinds.credentials import sources_of
from registry.manifests.kinds.resilience import SERVICE_FIELDS
from registry.models import Credential, Pause, Service, Team


def service_filter(lookup: str) -> type[admin.SimpleListFilter]:
    """Return a filter that offers only the services that the person may see."""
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
    stop_scope = Pause.Scope.SERVICE
    fieldsets = (
        (None, {"fields": ("name", "description", "team", "enabled")}),
        (_("Connection"), {"fields": ("adapter", "config", "credentials_by", "credentials", "capabilities")}),
        (_("Who decides"), {"fields": ("approvers", "publishers")}),
        (_("Limits and health"), {"fields": tuple(SERVICE_FIELDS)}),
    )
    choices = {
        "adapter": lambda: named_choices(adapter_names()),
        "approvers": approver_choices,
        "publishers": lambda: [*person_choices(), *named_choices(f"team:{team}" for team in all_names(Team))],
    }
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

    credentials = computed(_("credentials"), lambda service: lines(map(row_link, service.credentials.all())))

    def guided_url(self, row: Service | None) -> str:
        return reverse("register:service", args=[row.name]) if row else f"{reverse('register:start')}#new-service"

    def links(self, request: HttpRequest, row: Service) -> list[tuple[Any, str]]:
        return list(stop_links(request, Pause.Scope.SERVICE, [row.name]))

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

    @admin.display(description=_("address"))
    def address(self, service: Service) -> str:
        return ", ".join(adapter_class(service.adapter).addresses(service.config))


def moved_notice(credential: Credential) -> str:
    addresses = ", ".join(secrets.current_addresses(credential))
    return _(
        "The service has moved to %(addresses)s. Credential %(name)s is not sent there until "
        "its secret is entered again."
    ) % {"addresses": addresses, "name": credential}


@admin.register(Credential)
class CredentialAdmin(KindAdmin):
    introduction = _("How the gateway logs in to a service. A secret can be replaced, but never read back.")
    list_display = ("name", "service", "type", "access", "usable", column("secret_set_at", _("secret set")))
    list_filter = (service_filter("service__name"), "access")
    fieldsets = (
        (None, {"fields": ("name", "description", "service", "access", "mapped_to")}),
        (_("Login"), {"fields": ("type", "config", "secret", "expires_at", "usable", "secret_set_at", "source")}),
        (_("Further secrets"), {"fields": ("refresh_token", "private_key")}),
    )
    choices = {"type": lambda: named_choices({name for each in adapters_in_use() for name in credential_schemas(each)})}
    labels = {
        "secret": _("Secret"),
        "mapped_to": _("Mapped to"),
        "refresh_token": _("First refresh token"),
        "private_key": _("Private key"),
        "expires_at": _("Expires"),
    }
    help_texts = {
        "mapped_to": _(
            "Who uses it, if the service chooses credentials by agent or end user. One subject a line: "
            "an agent's name, type:assistant, user:alice or group:finance."
        ),
        "secret": _("The key, token or password. Leave it blank to keep the stored one."),
        "refresh_token": _("Only for OAuth that logs in with a refresh token. Leave it blank to keep the current one."),
        "private_key": _("Only for mutual TLS beside another login, with a certificate in the settings."),
        "config": adapter_help(
            _("YAML or JSON, such as name: X-API-Key. This is shown to people, so keep the secret out of it."),
            lambda adapter: {f"{adapter.name}: {name}": schema for name, schema in credential_schemas(adapter).items()},
        ),
    }

    source = computed(_("read from"), lambda credential: credential.secret_file or credential.secret_env)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Credential]:
        return ownership.visible_credentials(person_of(request)).select_related("service")

    def guided_url(self, row: Credential | None) -> str:
        if row is None:
            return reverse("register:new-credential")
        return reverse("register:credential", args=[row.service.name], query={"name": row.name})

    def form_fields(self, request: HttpRequest, row: Credential | None) -> dict[str, forms.Field]:
        fields = super().form_fields(request, row)
        if row is None:
            fields["secret"].help_text = _("The key, token, password or private key. A public OAuth client has none.")
        return fields

    def document_from(self, form: forms.Form, row: Credential | None) -> Document:
        document = super().document_from(form, row)
        for name in secrets.SECRET_NAMES:
            # Each of these needs a secret from the form, which is then no longer the variable's or the file's.
            # The settings decide whether the further secrets are needed at all.
            if {name, "service", "type", *(["config"] if name != "secret" else [])}.intersection(form.changed_data):
                for source in sources_of(name)[1:]:
                    document.pop(source, None)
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
        if secrets.is_stale(credential):
            return badge("moved", _("Service moved"))
        if expiry_notice(credential):
            return badge("invalid", _("Expired")) if has_expired(credential) else badge("warning", _("Expires soon"))
        return badge("ready", _("Follows a file") if credential.secret_file else _("Stored"))
