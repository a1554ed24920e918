"""The pages of notification channels. The form shows only the fields of the channel's type."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from audit.models import Delivery
from reach_base.pages.base import Operation
from reach_base.pages.display import badge, lines, link, moment, page_url, side_by_side
from registry.admin.base import author_of
from registry.admin.fields import Choices, named_choices
from registry.admin.kinds import KindAdmin
from registry.channels import SUBSCRIPTIONS, send_test
from registry.manifests.kinds.base import Document, all_names
from registry.manifests.kinds.channels import FIELDS, PROXY_LOGIN, SECRETS
from registry.models import Channel, Service

RECENT_DELIVERIES = 10
# A choice of the form alone, so that a channel hears of no event only on purpose.
NO_EVENTS = "none"
_EVENTS = {
    "approvals": _("Approvals: calls that wait for a decision"),
    "alerts": _("Alerts"),
    "reports": _("Reports on usage"),
    "reviews": _("Reviews: changes that wait to be published"),
}
# The types for which a field that the kind's schema leaves optional is needed.
_REQUIRED_FOR: dict[str, list[str]] = {
    "url": [type_ for type_, fields in FIELDS.items() if "url" in fields],
    "secret": [Channel.Type.WEBHOOK],
    "host": [Channel.Type.EMAIL],
    "from": [Channel.Type.EMAIL],
}
_KEPT = _("It is never shown again. When editing, leave it blank to keep the stored one.")


def _event_choices() -> Choices:
    events = [(event, _EVENTS.get(event, event)) for event in dict.fromkeys(SUBSCRIPTIONS.values())]
    return [*events, (NO_EVENTS, _("Nothing but the schedules that name this channel"))]


@admin.register(Channel)
class ChannelAdmin(KindAdmin):
    introduction = _("Where the gateway tells people that it needs them: email, a group chat or a webhook.")
    list_display = ("name", "summary", "type", "switch")
    list_filter = ("type", "enabled")
    readonly_fields = ("type",)
    fieldsets = (
        (None, {"fields": ("name", "description", "type", "enabled", "events", "min_severity", "services")}),
        (_("Chat or webhook"), {"fields": ("url", "secret", "proxy", "proxy_username", "proxy_password")}),
        (_("Email"), {"fields": ("host", "port", "security", "username", "password", "from", "to")}),
        (_("Certificate"), {"fields": ("ca_cert",)}),
        (_("Activity"), {"fields": ("recent",)}),
    )
    choices = {"events": _event_choices, "services": lambda: named_choices(all_names(Service))}
    labels = {
        "min_severity": _("Alerts from severity"),
        "url": _("Webhook URL"),
        "secret": _("Signing secret"),
        "proxy": _("Outbound proxy"),
        "proxy_username": _("Proxy's user name"),
        "proxy_password": _("Proxy's password"),
        "host": _("Mail server"),
        "port": _("Port"),
        "security": _("Security"),
        "username": _("User name"),
        "password": _("Password"),
        "from": _("From"),
        "to": _("To"),
        "ca_cert": _("CA certificate"),
    }
    help_texts = {
        "services": _("Tick none to hear of every service."),
        "url": _KEPT,
        "secret": _("A webhook needs one, as whsec_ and then base64. So does a bot that checks signatures."),
        "proxy": _("Such as http://proxy:3128, if the gateway cannot connect directly."),
        "port": _("Blank means 587 for starttls, 465 for tls and 25 for none."),
        "password": _KEPT,
        "proxy_password": _KEPT,
        "to": _("One address a line. Leave it blank to write to each request's approvers."),
        "ca_cert": _("In PEM, if the receiver's certificate comes from a private authority."),
    }
    operations = (
        Operation(
            "test",
            _("Send a test"),
            _("A short message goes to this channel now. An email channel without fixed recipients writes to you."),
            "registry.change_channel",
            lambda channel: channel.enabled,
        ),
    )

    def form_fields(self, request: HttpRequest, row: Channel | None) -> dict[str, forms.Field]:
        fields = super().form_fields(request, row)
        events: Any = fields["events"]
        events.required, events.initial = True, events.initial or [NO_EVENTS]
        events.error_messages["required"] = _("Tick what this channel is to be told of.")
        type_ = row.type if row else request.POST.get("type", "")
        for name, field in fields.items():
            required_for = _REQUIRED_FOR.get(name, [])
            # A stored secret is kept when its box is left blank.
            field.required |= type_ in required_for and not (row and name in SECRETS)
            if types := _types_with(name):
                field.widget.attrs |= {"data-types": " ".join(types), "data-required-for": " ".join(required_for)}
        return {name: field for name, field in fields.items() if row is None or _applies(name, type_)}

    def render(self, request: HttpRequest, template: str, row: Any = None, **context: Any) -> HttpResponse:
        return super().render(request, "channel" if template == "row" else template, row, **context)

    def value_of(self, request: HttpRequest, row: Channel, name: str) -> Any:
        if name in ("events", "services"):
            return ", ".join(getattr(row, name))
        return super().value_of(request, row, name) if _applies(name, row.type) else None

    def document_from(self, form: forms.Form, row: Channel | None) -> Document:
        given = super().document_from(form, row)
        # The form of a new channel also holds, hidden, the fields of the other types.
        document = {name: value for name, value in given.items() if _applies(name, given["type"])}
        document = PROXY_LOGIN.from_form(document)
        if "events" in document:
            document["events"] = [event for event in document["events"] if event != NO_EVENTS]
        # A secret from the form is no longer the variable's, and another mail server needs one from the form.
        replaced = {name for name in SECRETS if name in document}
        if {"host", "port", "security"}.intersection(form.changed_data) or "username" not in document:
            replaced.add("password")
        return {name: value for name, value in document.items() if name not in {f"{each}_env" for each in replaced}}

    def test(self, request: HttpRequest, channel: Channel) -> None:
        for delivery in send_test(author_of(request), channel, request.build_absolute_uri(reverse("admin:index"))):
            words = {"to": delivery.recipient or channel.name, "error": delivery.error}
            if delivery.state == Delivery.State.SUCCESS:
                messages.success(request, _("The test to %(to)s was accepted by the receiver.") % words)
            elif delivery.state == Delivery.State.FAILED:
                messages.error(request, _("The test to %(to)s failed. %(error)s") % words)
            else:
                text = _("The test to %(to)s has not gone yet: the channel is busy, or its receiver asked for a pause.")
                messages.warning(request, text % words)

    @admin.display(description=_("recent deliveries"))
    def recent(self, channel: Channel) -> str:
        return lines(
            side_by_side(
                link(page_url(each, "change", each.pk), moment(each.created_at)),
                badge(each.state, each.get_state_display()),
                *(each.event, each.recipient, each.error),
            )
            for each in Delivery.objects.filter(channel=channel.name).order_by("-pk")[:RECENT_DELIVERIES]
        )


def _types_with(name: str) -> list[str]:
    """Return the types of channel that have this setting, or none for a field that all share."""
    return [type_ for type_, fields in FIELDS.items() if name in fields]


def _applies(name: str, type_: str) -> bool:
    return name in FIELDS[type_] or not _types_with(name)
