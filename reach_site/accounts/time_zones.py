"""Each person's time zone: taken from their browser at first, changed on a page of its own, and used by every page.

It changes only how times are shown and read. The API, commands and background work never activate one, so they use UTC.
"""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from reach_base.pages.forms import SelectField
from reach_base.times import zone_names
from reach_site.accounts.entering import destination, page
from reach_site.console.guards import View
from registry.admin.base import person_of
from registry.models import Person

# Set by time_zone.js on every page, the login page included, so that the first page after a login is already right.
BROWSER_COOKIE = "reach_time_zone"


class ZoneForm(forms.Form):
    time_zone = SelectField(
        label=_("Time zone"),
        choices=lambda: [(name, name.replace("_", " ")) for name in sorted(zone_names())],
        help_text=_("Pages, filters and charts use it. Exports and the API stay in UTC."),
    )


def use_time_zone(get_response: View) -> View:
    """Middleware that makes the person's zone Django's current one, for this request only."""

    def respond(request: HttpRequest) -> HttpResponse:
        person = request.user
        if not isinstance(person, Person):
            return get_response(request)
        # Not on a POST, which would then count as a form that changed something.
        if not person.time_zone and request.method == "GET" and (name := _browser_zone(request)):
            Person.objects.filter(pk=person.pk, time_zone="").update(time_zone=name)
            person.time_zone = name
        with timezone.override(person.time_zone if person.time_zone in zone_names() else settings.TIME_ZONE):
            return get_response(request)

    return respond


def time_zone_page(request: HttpRequest) -> HttpResponse:
    current = timezone.get_current_timezone_name()
    form = ZoneForm(request.POST if request.method == "POST" else None, initial={"time_zone": current})
    if form.is_valid():
        name = form.cleaned_data["time_zone"]
        Person.objects.filter(pk=person_of(request).pk).update(time_zone=name)
        messages.success(request, _("Times are now shown in %(zone)s.") % {"zone": name})
        return HttpResponseRedirect(destination(request))
    browser_zone = _browser_zone(request)
    offered = browser_zone if browser_zone != current else ""
    return page(request, "accounts/time_zone.html", title=_("Time zone"), form=form, browser_zone=offered)


def _browser_zone(request: HttpRequest) -> str:
    name = request.COOKIES.get(BROWSER_COOKIE, "")
    return name if name in zone_names() else ""
