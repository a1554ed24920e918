"""The REST views, called in this process."""

import gc
import io
import weakref

import pytest
from django.test import RequestFactory

from routing.api.rest.monitoring import HealthView
from routing.api.rest.tokens import TokensView
from tests.support.cast import agent_key


@pytest.fixture
def no_garbage_collection():
    gc.disable()
    yield
    gc.enable()


def test_requests_and_replies_are_freed_without_a_garbage_collection(shop, no_garbage_collection):
    headers = {"Authorization": f"Bearer {agent_key('support')}"}
    request = RequestFactory().post("/v1/tokens", {}, "application/json", headers=headers)
    request.META["wsgi.input"] = io.BytesIO(b"{}")
    replies = [TokensView.as_view()(request), HealthView.as_view()(RequestFactory().get("/healthz"))]
    assert [reply.status_code for reply in replies] == [200, 200]

    watched = [weakref.ref(each) for each in (request, *replies)]
    del request, replies

    assert [each() for each in watched] == [None] * 3
