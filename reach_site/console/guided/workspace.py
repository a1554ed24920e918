"""What one person may work on in the guided form, how it is saved, and how unsaved work is kept between steps."""

import base64
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial, wraps
from itertools import count
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.pages.display import yaml_text
from reach_base.pages.views import render_page, require
from reach_base.problems import InvalidInput, Problem, invalid
from reach_base.store.keyring import keyring
from registry.access.ownership import owned_capabilities, visible_capabilities
from registry.adapters.base import Adapter
from registry.admin.base import Preview, Unconfirmed, author_of, person_of, report_outcome, write_if_confirmed
from registry.admin.drafts import proposal_notices
from registry.changes import Item, Outcome
from registry.credentials.secrets import SECRET_NAMES
from registry.lifecycle import authoring
from registry.lifecycle.stages import STAGE_OF_STATUS, Stage
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import APPLY_ONLY, Document, all_names
from registry.models import Capability, Credential, Service, Team
from registry.proposals import entries
from registry.proposals.scope import Scope
from registry.roles import Author, Role, roles_of

# In the session, by page. It is encrypted, since a form may hold a secret or a customer's details.
_KEPT = "register unsaved"
# Only the pages that were left last, as the session is read on every request.
KEPT_PAGES = 5


def may_register(request: HttpRequest) -> bool:
    return not roles_of(request.user).isdisjoint((Role.ADMIN, Role.OWNER))


class Workspace:
    """The registry as one person's guided form sees it.

    An owner sees their open proposals in place of the live entries. An admin does not, as saving would then publish
    them unreviewed.
    """

    def __init__(self, request: HttpRequest) -> None:
        require(may_register(request))
        self.request, self.person, self._author = request, person_of(request), author_of(request)
        self.is_admin, self.was_posted = self._author.is_admin, request.method == "POST"
        scope = None if self.is_admin else Scope(self.person)
        self.waiting = scope.waiting if scope else {}
        self.services = sorted(scope.services if scope else all_names(Service))
        self.teams = sorted(scope.teams if scope else all_names(Team))
        # What was just refused because only the host may write it.
        self._manifest: Document = {}
        self._preview: Preview | None = None

    @cached_property
    def data(self) -> QueryDict | None:
        """The form's data: what was posted, or else what was typed before the page was left."""
        if self.was_posted:
            return self.request.POST.copy()
        kept = dict(self.request.session.get(_KEPT, []))
        if encrypted := kept.pop(_page(self.request), ""):
            self.request.session[_KEPT] = list(kept.items())
            with suppress(DecryptionFailed):
                return QueryDict(keyring.decrypt(base64.b64decode(encrypted), _binding(self.request)), mutable=True)
        return None

    def adapters(self) -> dict[str, str]:
        """Return the adapter of each of the person's services."""
        live = dict(Service.objects.values_list("name", "adapter"))
        known = live | {name: entry["adapter"] for name, entry in self.proposed("services").items()}
        return {name: known[name] for name in self.services if name in known}

    def entry(self, section: str, name: str) -> Document:
        """Return the entry to edit, or answer 404 both when there is none and when it is another team's."""
        kind, proposal = KINDS[section], self.waiting.get((section, name))
        live = self.live(section, name)
        document = (proposal and entries.merged_entry(proposal, live)) or live
        concerned = {service for each in (live, document) if each for service in kind.services_in(each)}
        if document is None or not concerned.issubset(self.services):
            raise Http404
        return document

    def live(self, section: str, name: str) -> Document | None:
        return entries.entry_of(KINDS[section], KINDS[section].rows().filter(name=name).first())

    def credentials(self, service: str) -> list[str]:
        live = Credential.objects.filter(service__name=service).values_list("name", flat=True)
        proposed = (name for name, entry in self.proposed("credentials").items() if entry["service"] == service)
        return sorted({*live, *proposed})

    def proposed(self, section: str) -> dict[str, Document]:
        return {name: each.document for (at, name), each in self.waiting.items() if at == section and each.document}

    def descriptions(self) -> dict[str, str]:
        live = dict(visible_capabilities(self.person).values_list("name", "description"))
        return live | {name: entry["description"] for name, entry in self.proposed("capabilities").items()}

    def tools(self) -> QuerySet[Capability]:
        return Capability.objects.filter(steps=None) if self.is_admin else owned_capabilities(self.person)

    def unfinished(self) -> list[tuple[str, Stage]]:
        drafts = self.tools().filter(state=Capability.State.DRAFT).order_by("-pk").values_list("name", flat=True)
        proposed = {
            name: STAGE_OF_STATUS[self.waiting["capabilities", name].status] for name in self.proposed("capabilities")
        }
        return [*proposed.items(), *((name, Stage.DRAFT) for name in drafts if name not in proposed)]

    def require_free(self, section: str, name: str, field: str = "name") -> None:
        """Refuse a name that is taken, since saving would silently replace that entry."""
        if entries.working_entry(KINDS[section], name) is not None:
            raise InvalidInput(Problem(field, _("This name is taken. Choose another.")))

    def free_name(self, section: str, wanted: str) -> str:
        names = (f"{wanted[:60]}-{number}" if number > 1 else wanted[:64] for number in count(1))
        return next(name for name in names if entries.working_entry(KINDS[section], name) is None)

    def save(self, step: Callable[[Author, list[Item]], Outcome] = authoring.save, /, **documents: Document) -> Outcome:
        """Save one entry for each section named, through `step`. With several, a problem names its kind."""
        items = [
            Item(KINDS[section], document, f"{KINDS[section].label}: " if len(documents) > 1 else "")
            for section, document in documents.items()
        ]
        write = partial(step, self._author, items)
        try:
            # Several are saved together only when all are new.
            outcome = write_if_confirmed(self.request, write) if len(items) == 1 else write()
        except Unconfirmed as asked:
            self._preview = asked.preview
            raise
        except InvalidInput as error:
            if any(problem.message.endswith(APPLY_ONLY) for problem in error.problems):
                self._manifest = {section: [_for_apply(section, each)] for section, each in documents.items()}
            raise
        for note in outcome.notes:
            messages.warning(self.request, capfirst(note))
        return outcome

    def save_tools(self, step: Callable[[Author, list[Item]], Outcome], documents: list[Document]) -> Outcome:
        """Save several tools together, through `step`."""
        items = [Item(KINDS["capabilities"], document, f"{document['name']}: ") for document in documents]
        try:
            return write_if_confirmed(self.request, partial(step, self._author, items))
        except Unconfirmed as asked:
            self._preview = asked.preview
            raise

    def finish(self, section: str, document: Document, address: str) -> HttpResponse:
        """Save a service or a credential by itself, for an owner by sending it for review, and go to `address`."""
        outcome = self.save(authoring.send_for_review, **{section: document})
        if not outcome.proposals:
            messages.success(self.request, _("Saved %s.") % document["name"])
        report_outcome(self.request, replace(outcome, notes=[]))
        return redirect(address)

    def notices(self, section: str, name: str) -> list[str]:
        proposal = self.waiting.get((section, name))
        if not (proposal and proposal.blocked_fields):
            return []
        return list(proposal_notices(proposal, self.live(section, name)))

    def unavailable_page(self, adapter: type[Adapter]) -> HttpResponse:
        return self.page("unavailable", _("The adapter cannot be used"), cause=adapter.unavailable)

    def page(self, template: str, title: str, service: str = "", **context: Any) -> HttpResponse:
        context |= {"service": service, "is_admin": self.is_admin, "preview": self._preview}
        if "form" in context and self.data is not None and not self.was_posted:
            context["is_resumed"] = True
            # Nobody has tried to save these yet, so what they lack is no error.
            for form in (context["form"], *context.get("rows", ())):
                form.errors.clear()
        context["manifest"] = yaml_text(self._manifest) if self._manifest else ""
        context["service_proposal"] = self.waiting.get(("services", service))
        logins = (name for name, entry in self.proposed("credentials").items() if entry["service"] == service)
        context["credential_proposal"] = next((self.waiting["credentials", name] for name in logins), None)
        return render_page(self.request, f"guided/{template}.html", title, **context)


def _for_apply(section: str, document: Document) -> Document:
    """Return an entry for a manifest: without its defaults, and with a variable in place of each secret."""
    defaults = KINDS[section].with_defaults({})
    entry = {
        name: value for name, value in document.items() if name not in SECRET_NAMES and value != defaults.get(name)
    }
    return {"name": entry["name"]} | entry | {f"{name}_env": name.upper() for name in SECRET_NAMES if name in document}


def keeps_unsaved(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Wrap a view so that its form is kept in the session when the person follows a link away from it.

    `guided.js` follows such a link by posting the form, with the link's address as `leave`.
    """

    @wraps(view)
    def respond(request: HttpRequest, **arguments: Any) -> HttpResponse:
        if not url_has_allowed_host_and_scheme(target := request.POST.get("leave", ""), request.get_host()):
            return view(request, **arguments)
        typed, page = request.POST.copy(), _page(request)
        del typed["leave"]
        encrypted = base64.b64encode(keyring.encrypt(typed.urlencode().encode(), _binding(request))).decode()
        earlier = [each for each in request.session.get(_KEPT, []) if each[0] != page]
        request.session[_KEPT] = [*earlier, [page, encrypted]][-KEPT_PAGES:]
        return HttpResponseRedirect(target)

    return respond


def revision_field(entry: Document) -> dict[str, forms.Field]:
    """Return a hidden field with the digest of the entry that the form was opened on."""
    digest = exact_json.digest(entry).hex()
    return {"revision": forms.CharField(widget=forms.HiddenInput, required=False, initial=digest)}


def require_unchanged(form: forms.Form) -> None:
    """Raise `InvalidInput` the first time that a form is saved over an entry that has changed meanwhile."""
    if form.cleaned_data["revision"] != (present := form.fields["revision"].initial):
        form.data["revision"] = present  # type: ignore[index]
        raise invalid(_("This was changed since you opened it. Reload to see how, or save again to overwrite that."))


def _page(request: HttpRequest) -> str:
    """Identify the form on this page. The credential step has one for each type and credential, at one path."""
    return "|".join([request.path, *(request.GET.get(name, "") for name in ("type", "name", "new"))])


def _binding(request: HttpRequest) -> str:
    return f"unsaved form:{request.user.pk}:{_page(request)}"
