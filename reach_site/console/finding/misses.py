"""The requests that found nothing, each of which can be made an example of a tool that came near."""

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _

from audit.admin.display import moment, page_url
from reach_base.problems import InvalidInput
from reach_site.console.usage import may_see_usage
from registry.admin.base import person_of
from registry.ownership import visible_capabilities
from registry.roles import sees_everything
from routing.search.learning import KEPT_FOR
from routing.search.misses import misses_for
from routing.search.suggestions import add_example, editable_tools

PAGE_SIZE = 50


def misses_page(request: HttpRequest) -> HttpResponse:
    if not may_see_usage(request):
        raise PermissionDenied
    person, name = person_of(request), request.GET.get("tool", "")
    if request.method == "POST":
        try:
            add_example(person, request.POST.get("tool", ""), request.POST.get("text", ""))
            messages.success(request, _("Added as an example of %(tool)s.") % {"tool": request.POST["tool"]})
        except InvalidInput as error:
            messages.error(request, str(error))
        return redirect(request.get_full_path())
    page = Paginator(misses_for(person, name), PAGE_SIZE).get_page(request.GET.get("page"))
    near = {tool for miss in page for tool in miss.near}
    tool = visible_capabilities(person).filter(name=name).first()
    context = {
        "title": _("Requests that found nothing"),
        "page": page,
        "misses": [(miss, moment(miss.last_at)) for miss in page],
        "editable": set(editable_tools(person).filter(name__in=near).values_list("name", flat=True)),
        "name": name,
        "tool_url": tool and page_url(tool, "change", tool.pk),
        "sees_all": sees_everything(person),
        "days": KEPT_FOR.days,
    }
    return TemplateResponse(request, "finding/misses.html", admin.site.each_context(request) | context)
