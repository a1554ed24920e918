"""The guided form's remaining steps, on one page: description, endpoint, parameters, test, result and publishing."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from reach_base import exact_json
from reach_base.encryption import DecryptionFailed
from reach_base.files.references import Description, references_in
from reach_base.ids import new_id
from reach_base.pages.display import badge, moment
from reach_base.pages.readable import laid_out
from reach_base.problems import InvalidInput, Problem
from reach_base.redaction.secrets import redact
from reach_base.schemas.inference import field_paths, infer_schema
from reach_base.store.keyring import keyring
from reach_base.text.field_paths import path_text
from reach_base.text.measures import estimate_tokens, likeness, terms
from reach_base.trimming import trim
from reach_site.console.catalogue import parameters
from reach_site.console.guided import tables_page
from reach_site.console.guided.service_pages import PASTED_VALUES
from reach_site.console.guided.tool_form import TIMEOUT_PRESETS, ToolForm, valid_endpoint
from reach_site.console.guided.workspace import Workspace, require_unchanged
from registry.adapters import adapter_class
from registry.admin.differences import field_table
from registry.admin.drafts import proposal_notices
from registry.importers.formats import FORMATS
from registry.lifecycle import authoring
from registry.lifecycle.stages import standings
from registry.manifests.kinds import KINDS
from registry.manifests.kinds.base import Document
from registry.manifests.kinds.capabilities import route_configs
from registry.manifests.kinds.shaping import CAPABILITY_FIELDS
from registry.models import Action, Capability, Person
from routing.calls import interventions
from routing.calls.console_tests import ConsoleTest, files_of_tests, tests_by
from routing.calls.envelope import call_envelope
from routing.calls.errors import Refusal
from routing.calls.models import Call
from routing.calls.states import Status
from routing.results import preview

_KIND = KINDS["capabilities"]
# The templates that follow the form as it is typed in.
_LIVE_PARTS = ("advice", "kind", "outcome", "shaped")
SHOWN_BYTES = 32 * 1024
OFFERED_FIELDS = 200

MAX_DESCRIPTION_TOKENS = 64
MAX_FIELD_TOKENS = 20
ALIKE = 0.7

_WHEN_NOT = re.compile(
    r"\b((do not|don['’]t|never) (use|call)|not (for|to|when|if|meant|intended)|instead|unless|avoid)\b"
    r"|不要|不适[用合]|请勿|不[能可]?用于|改用|而非",
    re.IGNORECASE,
)
_WHEN = re.compile(
    r"\b(when|whenever|if|useful for|(use|call)d? (it |this |this tool )?(to|for|after|before))\b"
    r"|用于|适[用合]|时[，,]?(使用|调用)|当.{1,60}时",
    re.IGNORECASE,
)
_EFFECTS = re.compile(
    r"\b(undo|undone|(ir)?reversible|permanent|side effect|creates|changes|updates|deletes|removes|sends|charges)"
    r"|撤销|不可逆|副作用|永久|[会将].{0,10}(创建|修改|删除|发送|扣|更新)",
    re.IGNORECASE,
)


def tool_page(request: HttpRequest, service: str = "", name: str = "") -> HttpResponse:
    workspace = Workspace(request)
    blank = _KIND.with_defaults({"state": Capability.State.DRAFT.value, "endpoint_config": {"service": service}})
    return _ToolPage(workspace, workspace.entry("capabilities", name) if name else blank).respond()


class _ToolPage:
    """One request to the page. The posted `do` says whether to refresh, test, cancel the test, save or publish."""

    def __init__(self, workspace: Workspace, entry: Document) -> None:
        self._workspace, self._entry, request = workspace, entry, workspace.request
        self._data, services = workspace.data, workspace.adapters()
        self._service = _KIND.services_in(entry)[0]
        adapter = workspace.entry("services", self._service)["adapter"]
        if self._data and services.get(chosen := self._data.get("endpoint_config.service", "")) == adapter:
            self._service = chosen
        proposed = workspace.entry("services", self._service)
        self._accepted = workspace.live("services", self._service)
        self._config = (self._accepted or proposed)["config"]
        self._adapter = adapter_class(proposed["adapter"])
        name = entry.get("name", "")
        self._live = workspace.live("capabilities", name)
        self._may_be_draft = self._live is None or self._live["state"] == Capability.State.DRAFT
        self._form = ToolForm(self._data, entry, services, request.session.get(PASTED_VALUES, {}).get(name, {}))
        tests = tests_by(workspace.person).filter(service=self._service)
        if self._data is None:
            self._call = tests.filter(capability=name).first()
            self._form.initial["task"] = self._call and self._call.pk
        else:
            task = self._data.get("task", "")
            self._call = tests.filter(pk=task).first() if task.isalnum() else None
        self._document = entry | {"name": name} if self._data is None else self._form.document()
        self._shown: dict[str, Any] = {}

    def respond(self) -> HttpResponse:
        if self._adapter.unavailable:
            return self._workspace.unavailable_page(self._adapter)
        pressed = self._workspace.request.POST
        action = "test" if "confirmed" in pressed else pressed.get("do")
        if action == "refresh":
            panels = self._panels()
            parts = {name: render_to_string(f"guided/{name}.html", panels) for name in _LIVE_PARTS}
            return JsonResponse({"parts": parts, "token": get_token(self._workspace.request)})
        try:
            if action == "test":
                self._test(pressed.get("confirmed", ""))
            elif action == "cancel" and self._call:
                with suppress(Refusal):  # It has ended or left meanwhile, which the page then shows.
                    interventions.cancel(self._call.pk)
                self._call.refresh_from_db()
            elif action in ("draft", "publish") and self._form.is_complete():
                return self._save(publish=action == "publish")
        except InvalidInput as error:
            self._form.refuse(error.problems)
        name = self._entry.get("name")
        self._form.parameters.offer_values(self._document["input_schema"])
        return self._workspace.page(
            "tool",
            _("Tool %s") % name if name else _("New tool"),
            self._service,
            step="tool",
            tool_name=name,
            can_import=not name and self._adapter.name in FORMATS,
            is_database=self._adapter.name == tables_page.ADAPTER,
            open_tables=list(route_configs(self._entry)[0][1].get("tables", {}).items()),
            was_tested=action in ("test", "cancel"),
            form=self._form,
            rows=self._form.parameters.formset,
            has_errors=self._workspace.was_posted and not self._form.is_complete(),
            addresses=self._adapter.addresses(self._config),
            presets=TIMEOUT_PRESETS,
            may_be_draft=self._may_be_draft or not self._workspace.is_admin,
            notices=list(self._notices(name)) if name else [],
            **self._panels(),
            **self._shown,
        )

    def _notices(self, name: str) -> Iterator[str]:
        for standing in standings(self._workspace.person, [name]).values():
            yield from filter(None, [standing.why_not_callable])
            if standing.proposal:
                yield from proposal_notices(standing.proposal, self._live)

    def _test(self, confirmed: str) -> None:
        """Run a console test of the unsaved form. A write is first shown, and sent only once it is confirmed."""
        params = self._form.test_values()
        if not self._form.is_complete():
            return
        if self._accepted is None:
            self._shown["refusal"] = _("Nothing was sent: an admin has yet to accept this service's address.")
            return
        self._require_own_name()
        test = ConsoleTest(self._workspace.person, self._document, params)
        request_id = confirmed.partition(".")[0]
        # A confirmation covers what was shown, and repeating it repeats the request id, so the write goes once.
        if confirmed != _confirmation(request_id, test, params):
            request_id = new_id()
            if test.sends_write():
                self._shown |= {
                    "confirmation": _confirmation(request_id, test, params),
                    "request_shown": field_table(_KIND, test.document, "endpoint_config"),
                    "values_shown": laid_out(params) if params else "",
                }
                return
        try:
            self._call = tests_by(self._workspace.person).get(pk=test.run(request_id))
        except Refusal as refusal:
            if refusal.failure.code == "invalid_params":
                self._form.refuse_values(Problem(**each) for each in refusal.failure.extra["fields"])
            else:
                self._shown["refusal"] = _("Nothing was sent. %s") % refusal.failure.message
        else:
            assert self._data is not None
            self._data["task"] = self._call.pk

    def _save(self, publish: bool) -> HttpResponse:
        workspace, name = self._workspace, self._document["name"]
        self._require_own_name()
        if "name" in self._entry:
            require_unchanged(self._form)
        document = TestReply(self._call, self._document).with_schema(self._form.cleaned_data["output_schema"])
        outcome = workspace.save(authoring.send_for_review if publish else authoring.save_draft, capabilities=document)
        if outcome.drafts or (self._may_be_draft and not publish):
            text = _("The draft of %s is saved. You can leave, and come back to it from “Register a tool”.")
        elif outcome.proposals:
            text = _("%s is sent for review. Agents get it once it is published and granted.")
        else:
            text = _("%s is published. An agent needs a grant to call it.") if self._may_be_draft else _("Saved %s.")
        messages.success(workspace.request, text % name)
        return redirect("register:tool", name)

    def _require_own_name(self) -> None:
        if "name" not in self._entry:
            self._workspace.require_free("capabilities", self._document["name"])

    def _panels(self) -> dict[str, Any]:
        """Return the context of the parts that are updated as the person types."""
        document = self._document
        routes = document["endpoint_config"]
        route = routes if isinstance(routes, dict) else routes[0]
        if (endpoint := valid_endpoint(self._adapter, route)) is None:
            action = None
            is_write = document.get("action", Action.READ) != Action.READ
        else:
            action = document.get("action") or self._adapter.default_action(endpoint)
            is_write = action != Action.READ or not self._adapter.only_reads(endpoint)
        reply = TestReply(self._call, document)
        is_automatic = isinstance(routes, dict) and not self._form["action"].value()
        return {
            "automatic": action if is_automatic else None,
            "advice": list(advice_on(document, is_write, self._workspace.descriptions())),
            "test": reply.state(),
            "files": reply.files(self._workspace.person),
            "shaped": reply.shaped(self._form["output_schema"].value() or ""),
        }


def _confirmation(request_id: str, test: ConsoleTest, params: Document) -> str:
    """Sign a test's request id, entry and values, so that a confirmation covers only what was shown."""
    signature = keyring.sign("test confirmation", exact_json.canonical([request_id, test.document, params]))
    return f"{request_id}.{signature}"


class TestReply:
    """What the page shows of a console test: its status, its raw reply, and the reply as the form would shape it."""

    def __init__(self, call: Call | None, document: Document) -> None:
        self.call, self._document = call, document
        self.envelope: dict[str, Any] = {}
        with suppress(DecryptionFailed):
            self.envelope = call_envelope(call) if call else {}
        self.succeeded = self.envelope.get("status") == Status.SUCCESS
        self._raw = call.full_result if call and self.succeeded else None
        # The schema and the paths are those of the reply once it is renamed.
        renaming = preview(self._raw, {name: document[name] for name in ("rename",) if name in document})
        self._inferred = infer_schema(renaming.stages.get("rename", self._raw))

    def with_schema(self, choice: str) -> Document:
        """Return the entry with the chosen output schema. Raises `InvalidInput`."""
        if choice == "inferred" and not self.succeeded:
            raise InvalidInput(Problem("output_schema", _("There is no reply to take the fields from. Run a test.")))
        if choice == "inferred":
            return self._document | {"output_schema": self._inferred}
        return {name: value for name, value in self._document.items() if (name, choice) != ("output_schema", "none")}

    def state(self) -> dict[str, Any]:
        if not (self.call and self.envelope):
            return {}
        error = self.envelope["error"] or {}
        return {
            "badge": badge(self.envelope["status"]),
            "at": moment(self.call.created_at),
            "params": _shown(params) if (params := self.call.readable_request.get("params")) else "",
            "raw": _shown(self._raw) if self.succeeded else "",
            "upstream": _shown(error["upstream"]) if "upstream" in error else "",
            "call": self.call,
            **self.envelope,
        }

    def files(self, person: Person) -> list[Description]:
        """Describe the reply's files that can still be downloaded."""
        found = references_in([self._raw, self.envelope.get("meta")])
        return [row.description for row in files_of_tests(person, (reference for _, reference in found)).values()]

    def shaped(self, choice: str) -> dict[str, Any]:
        if not self.succeeded:
            return {}
        document = self.with_schema(choice)
        seen = preview(self._raw, {name: document[name] for name in CAPABILITY_FIELDS if name in document})
        masked = [each.get("field") if isinstance(each, dict) else each for each in document.get("mask", ())]
        paths = [path_text(path) for path in field_paths(self._inferred)][:OFFERED_FIELDS]
        return {
            "problems": [*map(str, seen.problems), *filter(None, [seen.error])],
            "result": seen.result,
            "value": _shown(seen.result.value) if seen.result else "",
            "has_secrets": seen.result and redact(seen.result.value) != seen.result.value,
            "types": list(parameters(self._inferred.get("items", self._inferred))),
            "fields": [(path, path in masked, path in document.get("summary_fields", ())) for path in paths],
        }


def _shown(value: Any) -> str:
    part, omitted = trim(value, SHOWN_BYTES)
    return format_html("{}{}", laid_out(redact(part)), format_html_join("", "<p>{}</p>", zip(omitted)))


def advice_on(document: Document, is_write: bool, others: Mapping[str, str]) -> Iterator[str]:
    """Yield advice on a tool's wording. It is a guess from key words, so it never blocks anything.

    `others` has the descriptions of the tools that this person may see.
    """
    description = document.get("description", "")
    if not _WHEN.search(re.sub(rf"({_WHEN_NOT.pattern})[^.;。；]*", "", description, flags=re.IGNORECASE)):
        yield _("Say when to use it: “Use when a customer asks…”.")
    if not _WHEN_NOT.search(description):
        yield _("Say when not to use it: “Not for…”.")
    if is_write and not _EFFECTS.search(description):
        yield _("Say what it changes, and whether that can be undone.")
    if (tokens := estimate_tokens(description)) > MAX_DESCRIPTION_TOKENS:
        text = _("The description is about %(tokens)d tokens. Agents read it on every turn, so aim for %(limit)d.")
        yield text % {"tokens": tokens, "limit": MAX_DESCRIPTION_TOKENS}
    yield from _on_fields(document["input_schema"].get("properties", {}))
    if twin := _nearest(document["name"], description, others):
        yield _("It reads much like %s. Use that one, or say how this differs.") % twin


def _on_fields(properties: Document) -> Iterator[str]:
    texts = {name: rule.get("description", "") if isinstance(rule, dict) else "" for name, rule in properties.items()}
    if undescribed := [name for name, text in texts.items() if not text.strip()]:
        yield _("Describe these parameters: %s.") % ", ".join(undescribed)
    for name, description in texts.items():
        if (tokens := estimate_tokens(description)) > MAX_FIELD_TOKENS:
            text = _("The description of %(name)s is about %(tokens)d tokens. Aim for %(limit)d.")
            yield text % {"name": name, "tokens": tokens, "limit": MAX_FIELD_TOKENS}


def _nearest(name: str, description: str, others: Mapping[str, str]) -> str:
    """Return the tool whose name or description is most like this one's, if any is close."""
    own_name, own_text = terms(name), terms(description)
    scores = {
        other: 1 if own_name and terms(other) == own_name else likeness(own_text, terms(text))
        for other, text in others.items()
        if other != name
    }
    return max((other for other in scores if scores[other] >= ALIKE), key=scores.__getitem__, default="")
