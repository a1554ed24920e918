"""The callbacks section of an agent's page."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from registry.admin.kinds import KindAdmin
from registry.manifests.kinds.base import Document


class WithCallbacks(KindAdmin):
    CALLBACKS: Any = (
        _("Callbacks"),
        {"fields": ("callback_urls", "callback_secret", "callback_proxy", "callback_ca_cert")},
    )
    labels = {
        "callback_urls": _("Addresses"),
        "callback_secret": _("Signing secret"),
        "callback_proxy": _("Outbound proxy"),
        "callback_ca_cert": _("CA certificate"),
    }
    help_texts = {
        "callback_urls": _("One a line. A call may name one of these, exactly, as its callback_url."),
        "callback_secret": _(
            "whsec_ and then the output of `openssl rand -base64 32`. It is never shown again; blank keeps it."
        ),
        "callback_proxy": _("Such as http://proxy:3128, if the gateway cannot connect directly."),
        "callback_ca_cert": _("In PEM, if the receiver's certificate comes from a private authority."),
    }

    def document_from(self, form: forms.Form, row: Any) -> Document:
        document = super().document_from(form, row)
        # A secret from the form is no longer the variable's, and with no address the variable has no use.
        if "callback_secret" in document or not document.get("callback_urls"):
            document.pop("callback_secret_env", None)
        return document
