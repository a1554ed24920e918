from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext as _

from registry.models import Person


def account_links(request: HttpRequest) -> list[dict[str, Any]]:
    """The menu under the person's name."""
    links = [
        {"title": _("Two-step login"), "link": reverse("two-step")},
        {"title": _("Personal keys"), "link": reverse("personal-keys")},
        {"title": _("Time zone"), "link": reverse("time-zone")},
    ]
    if isinstance(request.user, Person) and request.user.has_usable_password():
        links.insert(0, {"title": _("Change password"), "link": reverse("admin:password_change")})
    return links
