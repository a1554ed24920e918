"""People and their teams."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from reach_base.pages.base import Operation
from reach_base.pages.display import badge, lines, page_url, row_link, side_by_side
from reach_base.pages.forms import SwitchField, TextField, TicksField
from reach_base.pages.lists import choice_filter, column, computed
from reach_base.problems import InvalidInput, Problem
from registry.access.people import assigned_roles, password_link, save_person, uses_sso
from registry.accounts import totp
from registry.admin.base import EditableAdmin, Unconfirmed, author_of, confirmation_page, write_if_confirmed
from registry.admin.fields import person_choices
from registry.admin.kinds import KindAdmin
from registry.manifests.writer import Change, Outcome
from registry.models import Person, Team
from registry.roles import Role

_POWERS = {
    Role.ADMIN: _("Admin: does everything"),
    Role.OWNER: _("Owner: sees and describes their teams' services"),
    Role.APPROVER: _("Approver: approves or rejects waiting calls, and resolves those whose outcome is unknown"),
    Role.AUDITOR: _("Auditor: reads everything and changes nothing"),
}


@admin.register(Person)
class PersonAdmin(EditableAdmin):
    introduction = _("Who can log in, and in which roles. People are deactivated rather than deleted.")
    list_display = ("username", "email", "roles", "state", column("last_login", _("last login")))
    list_filter = (
        choice_filter(
            "role", _("role"), lambda request: Role.choices, lambda people, role: people.filter(groups__name=role)
        ),
        "is_active",
    )
    search_fields = ("username", "email")
    fieldsets = (
        (None, {"fields": ("username", "email", "roles", "active", "state", "teams", "user_ids")}),
        (_("Login"), {"fields": ("identity", "two_step", "last_login")}),
    )
    operations = (
        Operation(
            "invite",
            _("New password link"),
            _("Whoever opens the link can set this person's password, which works until then. Earlier links end."),
            "registry.change_person",
            lambda person: person.is_active and not uses_sso(person),
        ),
        Operation(
            "reset_totp",
            _("Reset two-step login"),
            _("This logs them out, and their app and recovery codes stop working. Be sure that it is they who ask."),
            "registry.change_person",
            totp.is_on,
        ),
    )

    teams = computed(_("teams"), lambda person: lines(map(row_link, Team.objects.filter(group__user=person))))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Person]:
        return Person.objects.select_related("sso").prefetch_related("groups")

    def state_of(self, row: Person) -> Any:
        return [row.email, row.is_active, assigned_roles(row)]

    def history_subject(self, row: Person) -> str:
        return f"person {row}"

    def value_of(self, request: HttpRequest, row: Person, name: str) -> Any:
        # Without a form, the state's badge says it.
        return None if name == "active" else super().value_of(request, row, name)

    def form_fields(self, request: HttpRequest, row: Person | None) -> dict[str, forms.Field]:
        fields = self.seen_field(row) | {
            "email": TextField(label=_("Email address"), required=False, initial=row and row.email),
            "roles": TicksField(
                label=_("Roles"), choices=list(_POWERS.items()), required=False, initial=row and assigned_roles(row)
            ),
        }
        if row is None:
            return fields | {"username": TextField(label=_("Username"), help_text=_("It cannot be changed later."))}
        help_text = _("Turning this off ends their logins and revokes their keys.")
        active = SwitchField(label=_("Active"), required=False, initial=row.is_active, help_text=help_text)
        # The provider sets the rest at each login.
        return (self.seen_field(row) if uses_sso(row) else fields) | {"active": active}

    def submit(self, request: HttpRequest, form: forms.Form, row: Person | None) -> HttpResponse:
        given = form.cleaned_data
        # Logging in normalises the name, so a taken one must be looked for in that form.
        name = row.username if row else Person.normalize_username(given["username"])

        def write() -> Outcome:
            with self.editing(request, form, row):
                if row is None and Person.objects.filter(username=name).exists():
                    raise InvalidInput(Problem("username", gettext("This person already exists.")))
                changed = {field: given.get(field) for field in ("roles", "email", "active")}
                save_person(author_of(request), name, **changed)
            # The end users who are linked to a person can call only while that person is active.
            return Outcome([Change("person", name, {}, changed)] if "active" in form.changed_data else [])

        if row is None:
            write()
            return self.invite(request, Person.objects.get(username=name))
        try:
            write_if_confirmed(request, write)
        except Unconfirmed as asked:
            return confirmation_page(self, request, row, form, asked)
        messages.success(request, _("Saved person %(name)s.") % {"name": name})
        return redirect(page_url(Person, "changelist"))

    def invite(self, request: HttpRequest, person: Person) -> HttpResponse:
        url = request.build_absolute_uri(settings.REACH_PUBLIC_URL + password_link(author_of(request), person))
        title = _("Password link for %(name)s") % {"name": person}
        usage = _("Send it to them privately. It works once, for three days.")
        return self.render(request, "shown_once", person, title=title, secret=url, usage=usage)

    def reset_totp(self, request: HttpRequest, person: Person) -> None:
        totp.turn_off(author_of(request), person)
        messages.success(request, _("Two-step login is reset for %(name)s.") % {"name": person})

    @admin.display(description=_("single sign-on"))
    def identity(self, person: Person) -> str:
        if not uses_sso(person):
            return ""
        return lines([str(person.sso), gettext("Their roles and email address follow the provider at each login.")])

    @admin.display(description=_("two-step login"))
    def two_step(self, person: Person) -> str:
        return badge("enabled", _("On")) if totp.is_on(person) else badge("off", _("Off"))

    @admin.display(description=_("roles"))
    def roles(self, person: Person) -> str:
        return side_by_side(*(badge(role, Role(role).label) for role in assigned_roles(person)))

    @admin.display(description=_("state"))
    def state(self, person: Person) -> str:
        if not person.is_active:
            return badge("deactivated", _("Deactivated"))
        can_log_in = person.has_usable_password() or uses_sso(person)
        return badge("active", _("Active")) if can_log_in else badge("invited", _("No password yet"))

    @admin.display(description=_("end-user ids"))
    def user_ids(self, person: Person) -> str:
        return lines(map(row_link, person.end_users.all())) or gettext("None linked. Link one under End users.")


@admin.register(Team)
class TeamAdmin(KindAdmin):
    introduction = _("A team owns services. Members with the owner role see those services and no others.")
    list_display = ("name", "summary", "people")
    fieldsets = ((None, {"fields": ("name", "description", "members", "services")}),)
    labels = {"members": _("Members")}
    choices = {"members": person_choices}

    services = computed(_("services"), lambda team: lines(map(row_link, team.services.all())))

    @admin.display(description=_("members"))
    def people(self, team: Team) -> str:
        return ", ".join(self.kind.related_values(team)["members"])
