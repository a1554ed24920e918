"""What a person has typed and not saved: kept while they visit another step, and never saved over someone's edit."""

import base64
from collections.abc import Callable
from functools import wraps
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.problems import invalid
from reach_base.store.keyring import keyring
from registry.manifests.kinds.base import Document

# In the session, by page. It is encrypted, since a form may hold a secret or a customer's details.
_KEPT = "register unsaved"
# Only the pages that were left last, as the session is read on every request.
KEPT_PAGES = 5


def keeps_unsaved(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """`guided.js` follows a link from an edited form by posting the form, with the link's address as `leave`."""

    @wraps(view)
    def respond(request: HttpRequest, **arguments: Any) -> HttpResponse:
        if not url_has_allowed_host_and_scheme(target := request.POST.get("leave", ""), request.get_host()):
            return view(request, **arguments)
        typed, page = request.POST.copy(), _page(request)
        del typed["leave"]
        sealed = base64.b64encode(keyring.encrypt(typed.urlencode().encode(), _binding(request))).decode()
        earlier = [each for each in request.session.get(_KEPT, []) if each[0] != page]
        request.session[_KEPT] = [*earlier, [page, sealed]][-KEPT_PAGES:]
        return HttpResponseRedirect(target)

    return respond


def typed_data(request: HttpRequest) -> QueryDict | None:
    """What the page's form holds: what was posted, or else what was typed before the page was left."""
    if request.method == "POST":
        return request.POST.copy()
    kept = dict(request.session.get(_KEPT, []))
    if not (sealed := kept.pop(_page(request), "")):
        return None
    request.session[_KEPT] = list(kept.items())
    try:
        return QueryDict(keyring.decrypt(base64.b64decode(sealed), _binding(request)), mutable=True)
    except DecryptionFailed:
        return None


def revision_field(entry: Document) -> dict[str, forms.Field]:
    """Remembers, in the form, the entry that it was opened on."""
    digest = exact_json.digest(entry).hex()
    return {"revision": forms.CharField(widget=forms.HiddenInput, required=False, initial=digest)}


def require_unchanged(form: forms.Form) -> None:
    """Raises `InvalidInput` the first time that a form is saved over an entry that has changed meanwhile."""
    if form.cleaned_data["revision"] != (present := form.fields["revision"].initial):
        form.data["revision"] = present  # type: ignore[index]
        raise invalid(_("This was changed since you opened it. Reload to see how, or save again to overwrite that."))


def _page(request: HttpRequest) -> str:
    """The credential step has a form for each type and credential, at one path."""
    return "|".join([request.path, *(request.GET.get(name, "") for name in ("type", "name", "new"))])


def _binding(request: HttpRequest) -> str:
    return f"unsaved form:{request.user.pk}:{_page(request)}"
