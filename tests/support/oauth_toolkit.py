"""A real OAuth server, django-oauth-toolkit, with one protected resource. Run as: oauth_toolkit.py PORT DATABASE."""

import sys
from datetime import timedelta
from wsgiref.simple_server import make_server

import django
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import include, path
from django.utils import timezone

SECRET = "toolkit secret+/:%41"
FIRST_REFRESH_TOKEN = "toolkit-first-refresh-token"

urlpatterns = []


def main(port, database):
    settings.configure(
        SECRET_KEY="only for tests",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        MIGRATION_MODULES={"auth": None, "contenttypes": None, "oauth2_provider": None},
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        OAUTH2_PROVIDER={"ROTATE_REFRESH_TOKEN": True, "REFRESH_TOKEN_REUSE_PROTECTION": True},
    )
    django.setup()
    urlpatterns.extend(
        [path("o/", include("oauth2_provider.urls")), path("orders/<order>", read_order), path("expire", expire)]
    )
    call_command("migrate", run_syncdb=True, verbosity=0)
    register_clients()
    make_server("127.0.0.1", int(port), get_wsgi_application()).serve_forever()


def register_clients():
    from django.contrib.auth.models import User
    from oauth2_provider.models import AccessToken, Application, RefreshToken

    user = User.objects.create(username="clerk")
    for name, kind, grant in [
        ("machine", "confidential", "client-credentials"),
        ("confidential", "confidential", "authorization-code"),
        ("public", "public", "authorization-code"),
    ]:
        client = Application.objects.create(
            client_id=name, client_secret=SECRET, client_type=kind, authorization_grant_type=grant
        )
        owner = {"user": user, "application": client}
        access = AccessToken.objects.create(**owner, token=f"old-{name}", expires=timezone.now(), scope="read")
        RefreshToken.objects.create(**owner, token=f"{FIRST_REFRESH_TOKEN}-{name}", access_token=access)


def read_order(request, order):
    from oauth2_provider.oauth2_backends import get_oauthlib_core

    valid, seen = get_oauthlib_core().verify_request(request, scopes=["read"])
    if not valid:
        return JsonResponse({}, status=401)
    return JsonResponse({"client": seen.client.client_id, "token_number": seen.access_token.pk})


def expire(request):
    from oauth2_provider.models import AccessToken

    return JsonResponse({"expired": AccessToken.objects.update(expires=timezone.now() - timedelta(seconds=1))})


if __name__ == "__main__":
    main(*sys.argv[1:])
