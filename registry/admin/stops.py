"""Emergency stops, as the pages of agents, services and tools show and offer them."""

from collections.abc import Collection, Iterator
from typing import Any

from django.db.models import Q
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext as _

from reach_base.pages.display import badge, link, moment
from registry.models import Pause
from registry.roles import is_admin
from registry.snapshot import current_snapshot


def stopped_badge() -> str:
    return badge("critical", _("Stopped"))


def is_stopped(scope: str, name: str) -> bool:
    return (scope, name) in current_snapshot().pauses


def stop_notices(
    request: HttpRequest, *, agent: str = "", services: Collection[str] = (), writes: bool = True
) -> Iterator[str]:
    """One for each stop of the agent, of one of the services or, with `writes`, of all writes."""
    concerned = Q(scope=Pause.Scope.AGENT, name=agent) | Q(scope=Pause.Scope.SERVICE, name__in=services)
    for pause in Pause.objects.filter(concerned | Q(scope=Pause.Scope.WRITES) if writes else concerned):
        text = _("Emergency stop: {what}, by {who} at {when}. {reason} {remedy}")
        resume = link(_returning(request, "resume", pause.pk), _("Resume %s") % pause)
        remedy = resume if is_admin(request.user) else _("An admin can resume it.")
        parts = {"what": pause, "who": pause.paused_by, "when": moment(pause.paused_at), "reason": pause.reason}
        yield format_html(text, remedy=remedy, **parts)


def stop_links(request: HttpRequest, scope: str, names: Collection[str]) -> Iterator[tuple[Any, str]]:
    """The label and address of a button that stops each of these agents or services."""
    for name in dict.fromkeys(names) if is_admin(request.user) else ():
        if not is_stopped(scope, name):
            label = _("Stop agent %s") if scope == Pause.Scope.AGENT else _("Stop service %s")
            yield label % name, _returning(request, "pause", what=f"{scope}:{name}")


def _returning(request: HttpRequest, view: str, *args: Any, **query: str) -> str:
    return reverse(view, args=args, query=query | {"next": request.path})
