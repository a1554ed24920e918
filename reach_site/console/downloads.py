"""Lets an approver download a file of a call that waits for them, and a tester one that their test was given."""

from django.http import Http404, HttpRequest, HttpResponseBase

from approvals.downloads import attached_file
from reach_base.pages.downloads import download
from registry.admin.base import person_of
from routing.calls.console_tests import files_of_tests
from routing.files.reading import open_described, open_file


def approval_file(request: HttpRequest, task_id: str, reference: str) -> HttpResponseBase:
    described = attached_file(person_of(request), task_id, reference)
    if (file := described and open_described(described)) is None:
        raise Http404
    return download(request, file)


def console_test_file(request: HttpRequest, reference: str) -> HttpResponseBase:
    if (row := files_of_tests(person_of(request), [reference]).get(reference)) is None:
        raise Http404
    return download(request, open_file(row))
