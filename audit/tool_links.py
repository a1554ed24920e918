"""The address of a tool's home page, for any layer that names a tool."""

from urllib.parse import quote as url_quote

from django.urls import reverse
from django.utils.html import format_html


def tool_url(name: str, section: str = "") -> str:
    """By name, as a tool that is only proposed has no row. Sections: callers, calls, requests and versions."""
    return reverse("tool-home", args=[url_quote(name, safe="")], fragment=section or None)


def tool_link(name: str) -> str:
    """Empty for no name."""
    return name and format_html('<a class="reach-link" href="{}">{}</a>', tool_url(name), name)
