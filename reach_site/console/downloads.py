"""Lets an approver download a file of a call that waits for them."""

from django.http import Http404, HttpRequest, HttpResponseBase

from approvals.downloads import attached_file
from reach_base.pages.downloads import download
from registry.admin.base import person_of
from routing.files.reading import open_described


def approval_file(request: HttpRequest, task_id: str, reference: str) -> HttpResponseBase:
    described = attached_file(person_of(request), task_id, reference)
    if (file := described and open_described(described)) is None:
        raise Http404
    return download(request, file)
