"""How the console looks. Imported by the settings, so it can name code but not import models."""

from typing import Any

from django.templatetags.static import static

UNFOLD: dict[str, Any] = {
    "SITE_TITLE": "Agent-Reach",
    "SITE_HEADER": "Agent-Reach",
    "SITE_SYMBOL": "hub",
    "SITE_URL": None,
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": lambda request: static("console/icon.svg")}],
    "STYLES": [lambda request: static("console/console.css")],
    "SIDEBAR": {"navigation": "reach_site.console.navigation.sidebar"},
    "DASHBOARD_CALLBACK": "reach_site.console.home.home_context",
    "LOGIN": {"form": "reach_site.console.passwords.LoginForm"},
}
