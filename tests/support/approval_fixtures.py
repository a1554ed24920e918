"""Fixtures for calls that wait for a person."""

import pytest

from registry.access.keys import create_key
from tests.support.api import Api
from tests.support.cast import HOST, REFUND, configure, person, refund_order


class Approver(Api):
    def decide(self, reply, approve=True, **more):
        return self.post(f"/v1/approvals/{reply['task_id']}/decision", {"approve": approve, **more})

    def queue(self):
        return self.get("/v1/approvals")["approvals"]


@pytest.fixture
def approver(gateway):
    """Makes a person, an approver unless told otherwise, and gives the API as them."""

    def make(name="first", role="approver"):
        return Approver(gateway.url, create_key(HOST, person(name, role)))

    return make


@pytest.fixture
def ask(support):
    """Makes refunds need approval, and asks for one."""

    def ask_for_refund(params=REFUND, request=None, **settings):
        configure(capabilities=[refund_order(requires_approval=True, **settings)])
        reply = support.call("refund_order", params, **request or {})
        assert reply.outcome == (202, "awaiting_approval", None)
        return reply

    return ask_for_refund
