"""Every code sample of docs/websocket.md."""

import sys

import pytest

from reach_base import exact_json
from tests.support.cast import configure, refund_order
from tests.support.http_service import Answer
from tests.support.samples import assert_like, run_sample, samples

PYTHON, JAVASCRIPT, EXCHANGE = samples("websocket.md", "python", "js", "jsonl")


@pytest.fixture(autouse=True)
def _shipped(shop):
    shop.on("GET", "/orders/A1001", Answer(json={"status": "shipped"}))


def test_the_python_client_prints_the_result(gateway, support):
    assert (
        run_sample(sys.executable, "-c", PYTHON, URL=gateway.url, KEY=support.key) == "success {'status': 'shipped'}\n"
    )


def test_the_exchange_goes_as_shown(socket):
    configure(capabilities=[refund_order(requires_approval=True)])

    for line in EXCHANGE.splitlines():
        if line.startswith(">"):
            socket.wire.send(line[2:])
        else:
            shown = exact_json.loads(line[2:])
            assert_like(shown, socket.next(shown["id"]))
