"""Middleware for submitted forms: a repeat does nothing, and a refusal loses nothing that was typed.

A repeat gets the first submission's answer. Django masks the CSRF token anew for each page that it renders. So the
token, the address and the fields together name one submission, and no form needs anything of its own. The answer may
hold a new key or recovery codes. It is encrypted under a key derived from that name, which only the browser can supply.

A form that cannot be handled gets a 204, for which a browser does not leave its page. `forms.js` sets a cookie as it
submits, and we answer with the reason in another. A client without the script gets the ordinary redirect or error page.
"""

import hashlib
import hmac
import json
import logging
import re
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from http import HTTPStatus
from urllib.parse import quote, urlsplit

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth.views import redirect_to_login
from django.db import DatabaseError, transaction
from django.http import (
    HttpRequest,
    HttpResponse,
    HttpResponseBase,
    HttpResponseForbidden,
    HttpResponseRedirect,
    JsonResponse,
)
from django.middleware.csrf import CSRF_TOKEN_LENGTH, get_token
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.deprecation import MiddlewareMixin
from django.utils.text import Truncator

from reach_base import encryption
from reach_base.store import statements
from reach_base.store.write_watch import watching_writes
from registry.accounts import sessions
from registry.accounts.models import Submission

logger = logging.getLogger(__name__)

# Long enough for a double click or a reload. After that, a secret on the page is not shown again.
ANSWER_KEPT = timedelta(minutes=5)
# Far longer than a login, and the next login voids the form's token.
SUBMISSION_KEPT = timedelta(days=7)
# How long a repeat waits for the first to finish. Proxies commonly give up after a minute.
WAIT_SECONDS = 50
POLL_SECONDS = 0.1

# Two, so that the answer to one click cannot overwrite what the next click sends.
ATTEMPT_COOKIE, REASON_COOKIE = "reach_form", "reach_form_refused"
# A tab in the background may run its timers only once a minute.
COOKIE_SECONDS = 300
# Set in `request.META` once it is known that the form's view committed no change.
CHANGED_NOTHING = "reach.changed_nothing"
# A cookie holds 4 KB, and one character may take 12 bytes of it.
MESSAGE_LENGTH = 300
# The script's number for this press of the button, and whether the person has filled anything in.
_ATTEMPT = re.compile(r"[0-9]{1,10}(-filled)?")
# Each is the id of a notice in console/refused_forms.html.
_REASONS: dict[int, str] = {
    HTTPStatus.FORBIDDEN: "form-forbidden",
    HTTPStatus.NOT_FOUND: "form-gone",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "form-too-large",
    HTTPStatus.INTERNAL_SERVER_ERROR: "form-failed",
}
View = Callable[[HttpRequest], HttpResponse]


def submit_once(get_response: View) -> View:
    """Middleware that handles each submission once.

    It must come before the session and CSRF checks, since the first submission may have replaced both.
    """

    def respond(request: HttpRequest) -> HttpResponse:
        # A script may send the cookie itself as its token, which is the same for all its requests.
        if request.method != "POST" or len(request.POST.get("csrfmiddlewaretoken", "")) != CSRF_TOKEN_LENGTH:
            return get_response(request)
        name, key = _name_and_key(request)
        give_up_at = time.monotonic() + WAIT_SECONDS
        while True:
            first = Submission.objects.filter(pk=name).first()
            if first is None and _claim(name):
                return _handle(request, get_response, name, key)
            if first and (first.answer is not None or _is_old(first) or time.monotonic() > give_up_at):
                return _answer_again(request, first, key)
            statements.release_connection()
            time.sleep(POLL_SECONDS)

    return respond


def prune_submissions() -> None:
    now = timezone.now()
    Submission.objects.filter(updated_at__lt=now - SUBMISSION_KEPT).delete()
    Submission.objects.filter(updated_at__lt=now - ANSWER_KEPT).exclude(answer=b"").update(answer=b"")


def _name_and_key(request: HttpRequest) -> tuple[str, bytes]:
    """Derive from a submission's content its name in the table, and the key that encrypts its answer."""
    files = []
    for field, uploads in request.FILES.lists():
        for upload in uploads:
            files.append([field, upload.name, hashlib.sha256(upload.read()).hexdigest()])
            upload.seek(0)
    content = json.dumps([request.get_full_path(), list(request.POST.lists()), files]).encode()
    secret = hashlib.sha256(content).digest()
    return hmac.digest(secret, b"name", "sha256").hex(), hmac.digest(secret, b"key", "sha256")


def _claim(name: str) -> bool:
    """Insert the submission's row. Its primary key lets only one request succeed, in whichever process."""
    with transaction.atomic():
        return statements.insert(Submission(name=name))


def _is_old(submission: Submission) -> bool:
    return submission.updated_at < timezone.now() - ANSWER_KEPT


def _handle(request: HttpRequest, get_response: View, name: str, key: bytes) -> HttpResponse:
    """Run the view and keep its answer. A search, a download or a refused form is forgotten, so it may run again."""
    with watching_writes() as writes:
        response = get_response(request)
    request.META[CHANGED_NOTHING] = not writes.committed
    postponed = response.status_code == HTTPStatus.TOO_MANY_REQUESTS or needs_login(request, response)
    submission = Submission.objects.filter(pk=name)
    try:
        is_kept = writes.committed and not (postponed or response.streaming)
        answer = encryption.encrypt(key, _pack_response(request, response), name) if is_kept else None
        with transaction.atomic():
            if answer:
                submission.update(answer=answer, updated_at=timezone.now())
            else:
                submission.delete()
    except DatabaseError as error:
        # The work is done, so its answer goes out. The claim stays, and refuses a repeat.
        logger.warning("The answer to a form could not be kept: %s", error)
    return response


def _answer_again(request: HttpRequest, first: Submission, key: bytes) -> HttpResponse:
    if first.answer and not _is_old(first):
        with suppress(encryption.DecryptionFailed):
            if response := _unpack_response(request, encryption.decrypt(key, bytes(first.answer), first.name)):
                return response
    context = {"unfinished": first.answer is None and not _is_old(first)}
    return render(request, "console/already_sent.html", context, status=HTTPStatus.CONFLICT)


def _pack_response(request: HttpRequest, response: HttpResponse) -> bytes:
    after = request.COOKIES | {name: cookie.value for name, cookie in response.cookies.items()}
    head = {
        # A repeat carries the old cookies or the new, according to whether the first answer reached the browser.
        "browsers": [_browser_cookies(request.COOKIES), _browser_cookies(after)],
        "login": request.session.session_key if auth.SESSION_KEY in request.session else None,
        "status": response.status_code,
        "headers": dict(response.headers),
        "cookies": [[name, cookie.value, dict(cookie)] for name, cookie in response.cookies.items()],
    }
    return zlib.compress(json.dumps(head).encode() + b"\n" + response.content, 1)


def _unpack_response(request: HttpRequest, packed: bytes) -> HttpResponse | None:
    """Return the first answer, if this is the same browser and its login has not ended."""
    line, _, content = zlib.decompress(packed).partition(b"\n")
    head = json.loads(line)
    is_same_browser = _browser_cookies(request.COOKIES) in head["browsers"]
    if not is_same_browser or (head["login"] and not sessions.is_live(head["login"])):
        return None
    parts = {"content": content, "status": head["status"], "headers": head["headers"]}
    location = head["headers"].get("Location")
    response = HttpResponseRedirect(location, **parts) if location else HttpResponse(**parts)
    for name, value, attributes in head["cookies"]:
        response.cookies[name] = value
        response.cookies[name].update(attributes)
    return response


def _browser_cookies(cookies: dict[str, str]) -> list[str]:
    return [cookies.get(name, "") for name in (settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME)]


class _ExpiredForm(HttpResponseForbidden):
    pass


class KeepRefusedForms(MiddlewareMixin):
    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        return (request.method == "POST" and stay_on_page(request, response)) or response


def stay_on_page(request: HttpRequest, response: HttpResponseBase) -> HttpResponse | None:
    """Return a 204 to send instead of `response`, if that would leave a form that was not handled."""
    attempt = request.COOKIES.get(ATTEMPT_COOKIE, "")
    if not (_ATTEMPT.fullmatch(attempt) and "text/html" in request.headers.get("Accept", "")):
        return None
    if not (reason := _reason(request, response) or (attempt.endswith("-filled") and _error(request, response))):
        return None
    staying = HttpResponse(status=HTTPStatus.NO_CONTENT)
    staying.set_cookie(REASON_COOKIE, f"{attempt}.{reason}", COOKIE_SECONDS, samesite="Strict")
    return staying


def needs_login(request: HttpRequest, response: HttpResponseBase) -> bool:
    """Whether the request was sent away to log in, or to set up the two-step login that is required."""
    if "Location" not in response:
        return False
    pages = (settings.LOGIN_URL, "two-step")
    return any(response["Location"] == redirect_to_login(request.get_full_path(), page).url for page in pages)


def form_expired(request: HttpRequest, reason: str = "") -> HttpResponse:
    """The CSRF failure view. Most often the person has logged in again, in another tab, since opening the form."""
    return _ExpiredForm(render_to_string("403_csrf.html"))


def form_token(request: HttpRequest) -> HttpResponse:
    """Return a current CSRF token, which only our own pages can read."""
    return JsonResponse({"token": get_token(request)})


def _reason(request: HttpRequest, response: HttpResponseBase) -> str | None:
    if isinstance(response, _ExpiredForm):
        return "form-expired"
    return "logged-out" if needs_login(request, response) else _REASONS.get(response.status_code)


def _error(request: HttpRequest, response: HttpResponseBase) -> str | None:
    """Return the error of a view that redirects to its own page, since following that would empty the form."""
    if not (request.META.get(CHANGED_NOTHING) and urlsplit(response.get("Location", "")).path == request.path):
        return None
    text = " ".join(str(each) for each in messages.get_messages(request) if each.level == messages.ERROR)
    return text and f"form-error:{quote(Truncator(text).chars(MESSAGE_LENGTH), safe='')}"
