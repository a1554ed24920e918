"""Records who logs in to the console, who fails to, and who changes a password."""

from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model, user_logged_in, user_logged_out, user_login_failed
from django.db import transaction
from django.db.models.signals import post_save
from django.dispatch import receiver
from django.http import HttpRequest

from audit.history import entries
from audit.history.floods import Group, floods
from audit.models import Entry
from reach_base.problems import printable


@receiver(user_logged_in)
def record_login(request: HttpRequest, user: Any, **_: Any) -> None:
    _record(request, actor=user.get_username(), status="success")


@receiver(user_logged_out)
def record_logout(request: HttpRequest, user: Any, **_: Any) -> None:
    if user is not None:
        _record(request, actor=user.get_username(), status="logged_out")


@receiver(user_login_failed)
def record_failed_login(request: HttpRequest | None, credentials: dict[str, Any], **_: Any) -> None:
    # A name that is nobody's may be a password typed into the wrong box.
    name = credentials.get("username", "")
    actor = name if get_user_model().objects.filter(username=name).exists() else ""
    if floods.admits(Group("failed", "login_failed", actor=actor)):
        _record(request, actor=actor, status="failed", code="login_failed")


@receiver(post_save, sender=settings.AUTH_USER_MODEL)
def record_password_change(instance: Any, **_: Any) -> None:
    # Django holds a new password here until it is saved, and does not when it only hashes the old one again.
    if instance._password is not None:
        name = instance.get_username()
        with transaction.atomic():
            entries.record_change(name, f"person {name}", {}, {"password": "changed"})


def _record(request: HttpRequest | None, **fields: str) -> None:
    address = printable(request.META.get("REMOTE_ADDR", "")) if request else ""
    with transaction.atomic():
        entries.record(Entry.Kind.LOGIN, detail={"address": address} if address else {}, **fields)
