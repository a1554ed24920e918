"""Turns the provider's claims into a person, whose roles and teams follow their groups."""

import itertools
import logging
import re
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.utils.translation import gettext as _

from audit.history.entries import record_change
from reach_site.accounts.settings import TEAM_PREFIX, Oidc
from registry.access.keys import personal_keys, revoke_key
from registry.access.people import assigned_roles, name_in_use, save_person, team_names
from registry.accounts.models import SsoIdentity
from registry.accounts.sessions import end_logins
from registry.models import Person, Team
from registry.roles import Author, Role
from registry.version import changing_registry

logger = logging.getLogger(__name__)

# No username can hold a colon.
PROVIDER = Author("sso:provider", None)
# Leaves space for a suffix within a username's 150 characters.
NAME_LENGTH = 130


class Refused(Exception):
    def __init__(self, message: str, person: Person | None) -> None:
        super().__init__(message)
        self.username = person.username if person else ""


def person_for(oidc: Oidc, claims: dict[str, Any]) -> Person:
    """Find or create the person for these claims, and update their roles and teams. Raises `Refused`.

    They are matched by issuer and subject alone: a name or an email address is whatever its holder has typed.
    """
    given = {value for group in groups_in(claims, oidc.groups_claim) for value in oidc.groups.get(group, ())}
    identity = {"issuer": claims["iss"], "subject": str(claims["sub"])}
    with transaction.atomic():
        person = _find(identity) or (_create(oidc, identity, claims) if given else None)
        if person and person.is_active:
            person = _update_from_groups(oidc, person, given, _email(claims))
            if not given:
                end_logins(person)
                for key in personal_keys(person):
                    revoke_key(PROVIDER, key)
    if person and not person.is_active:
        raise Refused(_("Your account here is deactivated. Ask an admin."), person)
    if not (person and given):
        logger.warning("Single sign-on refused %r: its claim %r has no mapped group.", claims["sub"], oidc.groups_claim)
        raise Refused(_("None of your groups has access to Agent-Reach. Ask an admin."), person)
    return person


def groups_in(claims: dict[str, Any], claim: str) -> list[str]:
    """Read the groups claim. Its name may be a URL, as at Auth0, or a dotted path, as at Keycloak."""
    found: Any = claims
    for name in [claim] if claim in claims else claim.split("."):
        found = found.get(name) if isinstance(found, dict) else None
    return [group for group in (found if isinstance(found, list) else [found]) if isinstance(group, str)]


def _find(identity: dict[str, str]) -> Person | None:
    return Person.objects.filter(sso__issuer=identity["issuer"], sso__subject=identity["subject"]).first()


def _create(oidc: Oidc, identity: dict[str, str], claims: dict[str, Any]) -> Person:
    with changing_registry():
        # Under the lock now. The person's other tab may have created them meanwhile.
        if person := _find(identity):
            return person
        person = save_person(PROVIDER, _free_name(oidc, claims), email=_email(claims))
        SsoIdentity.objects.create(person=person, **identity)
        record_change(PROVIDER.name, f"person {person}", {}, {"single_sign_on": identity})
    return person


def _free_name(oidc: Oidc, claims: dict[str, Any]) -> str:
    """A username from the claims, with a suffix if it is taken."""
    wanted = Person.normalize_username(str(claims.get(oidc.name_claim) or claims["sub"]))
    base = re.sub(r"[^\w.@+-]", "-", wanted)[:NAME_LENGTH]
    names = itertools.chain([base, f"{base}-sso"], (f"{base}-sso-{number}" for number in itertools.count(2)))
    return next(name for name in names if not name_in_use(name))


def _email(claims: dict[str, Any]) -> str:
    email = str(claims.get("email", ""))
    try:
        validate_email(email)
    except ValidationError:
        return ""
    return Person.objects.normalize_email(email) if len(email) <= 254 else ""


def _update_from_groups(oidc: Oidc, person: Person, given: set[str], email: str) -> Person:
    """Give the person the roles and teams of their groups. Teams that the mapping does not name are left alone."""
    roles, wanted = given & set(Role.values), _teams_in(given)
    existing = set(Team.objects.filter(name__in=wanted).values_list("name", flat=True))
    for name in wanted - existing:
        logger.warning("REACH_OIDC_GROUPS names the team %r, which does not exist.", name)
    held = set(team_names(person))
    teams = (held - _teams_in(set().union(*oidc.groups.values()))) | existing
    # Saving makes every process reload the registry, which most logins need not.
    if (roles, teams, email) == (set(assigned_roles(person)), held, person.email):
        return person
    return save_person(PROVIDER, person.username, roles=roles, teams=teams, email=email)


def _teams_in(values: set[str]) -> set[str]:
    return {value.removeprefix(TEAM_PREFIX) for value in values if value.startswith(TEAM_PREFIX)}
