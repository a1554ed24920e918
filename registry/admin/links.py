"""Links and notices that lead to other pages: a tool's home, the access check, and emergency stops."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from django.db.models import Q
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from reach_base.pages.display import badge, link, moment, tool_link
from registry.access.ownership import visible_capabilities
from registry.models import Pause, Person
from registry.proposals.entries import batches
from registry.roles import is_admin, sees_everything
from registry.snapshot import current_snapshot


def access_check_link(request: HttpRequest, label: Any, **chosen: str) -> list[tuple[Any, str]]:
    return [(label, f"{reverse('access-check')}?{urlencode(chosen)}")] if sees_everything(request.user) else []


def stopped_badge() -> str:
    return badge("critical", _("Stopped"))


def is_stopped(scope: str, name: str) -> bool:
    return (scope, name) in current_snapshot().pauses


def stop_notices(
    request: HttpRequest, *, agent: str = "", services: Collection[str] = (), writes: bool = True
) -> Iterator[str]:
    """Yield a notice for each emergency stop of the agent, of these services or, with `writes`, of all writes."""
    concerned = Q(scope=Pause.Scope.AGENT, name=agent) | Q(scope=Pause.Scope.SERVICE, name__in=services)
    for pause in Pause.objects.filter(concerned | Q(scope=Pause.Scope.WRITES) if writes else concerned):
        text = _("Emergency stop: {what}, by {who} at {when}. {reason} {remedy}")
        resume = link(_returning(request, "resume", pause.pk), _("Resume %s") % pause)
        remedy = resume if is_admin(request.user) else _("An admin can resume it.")
        parts = {"what": pause, "who": pause.paused_by, "when": moment(pause.paused_at), "reason": pause.reason}
        yield format_html(text, remedy=remedy, **parts)


def stop_links(request: HttpRequest, scope: str, names: Collection[str]) -> Iterator[tuple[Any, str]]:
    """Yield the label and address of a button that stops each of these agents or services."""
    for name in dict.fromkeys(names) if is_admin(request.user) else ():
        if not is_stopped(scope, name):
            label = _("Stop agent %s") if scope == Pause.Scope.AGENT else _("Stop service %s")
            yield label % name, _returning(request, "pause", what=f"{scope}:{name}")


def _returning(request: HttpRequest, view: str, *args: Any, **query: str) -> str:
    return reverse(view, args=args, query=query | {"next": request.path})


def with_home_page(person: Person, names: Iterable[str]) -> set[str]:
    """Return those of these tools whose home page the person can open."""
    visible = visible_capabilities(person).values_list("name", flat=True)
    return {name for batch in batches(list(set(names))) for name in visible.filter(name__in=batch)}


def linked_names(person: Person, names: Iterable[str]) -> dict[str, str]:
    """Map each tool's name to a link to its home page, or to itself if the person cannot open one."""
    homes = with_home_page(person, named := set(names))
    return {name: tool_link(name) if name in homes else name for name in named}
