"""Shows values, errors and links as pieces of a page. Whatever is passed in is escaped."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any
from urllib.parse import quote as url_quote

from django.contrib.admin.utils import quote
from django.db.models import Model
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from reach_base import exact_yaml
from reach_base.pages.readable import laid_out

# The browser wraps long lines, and would leave those that YAML had folded ragged.
_UNFOLDED = 10**9
_ABOUT_APPROVAL = ("awaiting_approval", "pending", "in_review", "approve", "waived")
# Stored values that would say the wrong thing as they are.
_WORDS = {"applied": _("It happened"), "not_applied": _("It did not happen, or was undone")}
_TONES = {
    "success": ("success", "active", "enabled", "allow", "valid", "ready", "created", "approved", "live"),
    "info": ("queued", "running", "retrying", "read", "changed", "shadow", "applied", "not_applied"),
    "warning": ("unknown", "warning", "write", "execute", "expired", "open", "invited", *_ABOUT_APPROVAL),
    "danger": ("failed", "denied", "deny", "critical", "invalid", "moved", "deleted", "rejected", "changes_requested"),
}


def badge(value: str, text: Any = None) -> str:
    """Return a label coloured by what `value` means, or grey if it is not in `_TONES`."""
    tone = next((tone for tone, values in _TONES.items() if value in values), "")
    text = text or _WORDS.get(value) or value.replace("_", " ")
    return render_to_string("unfold/helpers/label.html", {"text": text, "variant": tone})


def moment(at: datetime) -> str:
    """Return a time in the viewer's zone."""
    local = f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}">{}</time>', at.isoformat(), local)


def yaml_text(value: Any) -> str:
    # The library ends a lone scalar with a marker that would read as "cut short".
    return exact_yaml.dump(value, _UNFOLDED).removesuffix("\n...\n")


def shown(value: Any) -> Any:
    """Return any stored value as HTML."""
    if value in (None, "", [], {}):
        return "-"
    if isinstance(value, bool):
        return render_to_string("unfold/helpers/boolean.html", {"value": value})
    if isinstance(value, datetime):
        return moment(value)
    if isinstance(value, dict | list):
        return laid_out(value)
    return value if hasattr(value, "__html__") else format_html('<span class="reach-text">{}</span>', value)


def link(url: str, text: Any) -> str:
    return format_html('<a class="reach-link" href="{}">{}</a>', url, text)


def page_url(model: type[Model] | Model, page: str, *args: Any, **query: str) -> str:
    url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{page}", args=[quote(arg) for arg in args])
    return f"{url}?{urlencode(query)}" if query else url


def row_link(row: Model) -> str:
    return link(page_url(row, "change", row.pk), row)


def call_link(task_id: str) -> str:
    return task_id and link(reverse("admin:calls_call_change", args=[quote(task_id)]), task_id)


def lines(items: Iterable[Any]) -> str:
    return format_html_join("", '<div class="reach-line">{}</div>', ((item,) for item in items))


def side_by_side(*items: Any) -> str:
    return format_html_join(" ", "{}", ((item,) for item in items))


def error_shown(error: Any) -> Any:
    """Return a call's error in words. It comes from the history, where shortening may have left out any part."""
    if not (isinstance(error, dict) and error.get("message")):
        return shown(error)
    upstream = error.get("upstream")
    reply = upstream if isinstance(upstream, dict) else {}
    context = {"error": error, "status": reply.get("status"), "body": reply.get("body") and shown(reply["body"])}
    return render_to_string("console/call_error.html", context | {"whole": shown(error)})


def tool_url(name: str, section: str = "") -> str:
    """Return the address of a tool's home page, or of its section `callers`, `calls`, `requests` or `versions`.

    It goes by name, since a tool that is only proposed has no row.
    """
    return reverse("tool-home", args=[url_quote(name, safe="")], fragment=section or None)


def tool_link(name: str) -> str:
    """Return a link to a tool's home page, or nothing for an empty name."""
    return name and link(tool_url(name), name)
