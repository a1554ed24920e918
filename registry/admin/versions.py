"""Lists the versions of a capability, compares two, and rolls back to one."""

from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from reach_base.pages.display import moment, page_url
from reach_base.pages.views import require
from reach_base.problems import InvalidInput, invalid
from registry.admin.base import author_of, person_of, report_outcome
from registry.admin.differences import Labeller, diff_table
from registry.admin.kinds import KindAdmin
from registry.admin.previews import preview_write, write_if_confirmed
from registry.changes import Outcome, roll_back, visible_versions
from registry.manifests.kinds import KINDS
from registry.models import Capability, CapabilityVersion, Person
from registry.roles import is_admin
from registry.version import changing_registry

# The rest are on the page of versions.
VERSIONS_SHOWN = 5


def recent_versions(person: Person, row: Capability) -> str:
    """Render the newest versions, each with what it changed."""
    kind = KINDS["workflows" if row.steps else "capabilities"]
    newest = list(islice(visible_versions(person, row), VERSIONS_SHOWN + 1))
    documents, labeller = [kind.with_defaults(version.document) for version in newest], Labeller(kind)
    changes = [labeller.differences(older, newer) for newer, older in pairwise(documents)]
    rows = [
        (version, moment(version.created_at), changed)
        for version, changed in zip(newest[:VERSIONS_SHOWN], [*changes, []], strict=False)
    ]
    return render_to_string("console/versions.html", {"rows": rows})


def versions_page(pages: KindAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    row = pages.visible_row(request, object_id)
    versions = {str(version.number): version for version in visible_versions(person_of(request), row)}
    numbers = list(versions)
    try:
        old = versions[request.GET.get("from", numbers[:2][-1])]
        new = versions[request.GET.get("to", numbers[0])]
    except KeyError:
        raise Http404 from None
    may_change = pages.has_change_permission(request, row)
    if request.method == "POST":
        require(may_change)
        try:
            return _roll_back(request, row, new)
        except InvalidInput as error:
            messages.error(request, str(error))
    context: dict[str, Any] = {
        "title": _("Versions of %(name)s") % {"name": row},
        "versions": versions.values(),
        "old": old,
        "new": new,
        "difference": diff_table(pages.kind, old.document, new.document),
        # Only where the table shows just what rolling back would do.
        "may_roll_back": may_change and old.number == row.version and new != old,
        "may_change": may_change,
    }
    if context["may_roll_back"] and is_admin(request.user):
        with suppress(InvalidInput):  # It is reported when the button is pressed.
            context["preview"] = preview_write(partial(roll_back, author_of(request), row, new.number))[1]
    return pages.render(request, "compare", row, **context)


def _roll_back(request: HttpRequest, row: Capability, version: CapabilityVersion) -> HttpResponse:
    def write() -> Outcome:
        with changing_registry():
            present = Capability.objects.filter(pk=row.pk).values_list("version", flat=True).first()
            if request.GET.get("from") != str(present):
                raise invalid(_("It has changed since you opened this page. Compare again."))
            return roll_back(author_of(request), row, version.number)

    outcome = write_if_confirmed(request, write)
    if outcome.changes:
        text = _("Restored the wording of version %d.") if outcome.proposals else _("Rolled back to version %d.")
        messages.success(request, text % version.number)
    elif not outcome.proposals:
        messages.info(request, _("Nothing was changed."))
    report_outcome(request, outcome)
    return redirect(page_url(row, "change", row.pk))
