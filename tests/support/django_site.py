"""A Django site behind its stock login form and CSRF checks. Run as: django_site.py PORT DATABASE.

Under the host name `localhost` it keeps the CSRF secret in the session, and sets no cookie for it.
"""

import json
import sys
from wsgiref.simple_server import make_server

import django
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.template import RequestContext, Template
from django.urls import path

PASSWORD = "pässword +&=/%41"

urlpatterns = []
notes = []
posts = []


def main(port, database):
    pages = {"registration/login.html": "<form method='post'>{% csrf_token %}{{ form }}</form>"}
    loaders = [("django.template.loaders.locmem.Loader", pages)]
    settings.configure(
        SECRET_KEY="only for tests",
        ALLOWED_HOSTS=["127.0.0.1", "localhost"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"],
        MIDDLEWARE=[
            f"{__name__}.watching",
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "OPTIONS": {"loaders": loaders}}],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        MIGRATION_MODULES={"auth": None, "contenttypes": None, "sessions": None},
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    )
    django.setup()
    from django.contrib.auth.decorators import login_required
    from django.contrib.auth.models import User
    from django.contrib.auth.views import LoginView

    guarded = {"me": me, "api/notes": note_list, "api/echo": echo, "api/leave": leave}
    urlpatterns.extend(path(route, login_required(view)) for route, view in guarded.items())
    urlpatterns.extend([path("accounts/login/", LoginView.as_view()), path("api/strict", strict), path("reset", reset)])
    call_command("migrate", run_syncdb=True, verbosity=0)
    User.objects.create_user("clerk", password=PASSWORD)
    make_server("127.0.0.1", int(port), get_wsgi_application()).serve_forever()


def watching(respond):
    def watch(request):
        settings.CSRF_USE_SESSIONS = request.get_host().startswith("localhost")
        if request.method == "POST":
            posts.append(request.path)
        response = respond(request)
        response.set_cookie("language", "en")
        return response

    return watch


def me(request):
    return HttpResponse(Template("<form>{% csrf_token %}</form>").render(RequestContext(request)))


def note_list(request):
    if request.method == "POST":
        notes.append(json.loads(request.body)["text"])
    return JsonResponse({"user": request.user.username, "notes": notes})


def echo(request):
    return JsonResponse({"cookies": request.COOKIES, "csrf": request.headers["X-CSRFToken"]})


def leave(request):
    """Acts, and then redirects just as a lapsed session does."""
    notes.append("left")
    return redirect(f"/accounts/login/?next={request.path}")


def strict(request):
    """Answers a stranger with 403, as Django REST framework does."""
    allowed = request.user.is_authenticated and "forbidden" not in request.GET
    return JsonResponse({"allowed": allowed}, status=200 if allowed else 403)


def reset(request):
    """Ends every session, and tells what was posted since the last time."""
    from django.contrib.sessions.models import Session

    Session.objects.all().delete()
    response = JsonResponse({"posts": posts, "notes": notes})
    posts.clear()
    notes.clear()
    return response


if __name__ == "__main__":
    main(*sys.argv[1:])
