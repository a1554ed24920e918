"""How long an MCP client is kept waiting before it is told how its call stands, and given the `task_id`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reach_base.deadline import Deadline
from routing.api.http import CLIENT_LEFT
from routing.api.mcp import own_tools
from routing.api.mcp.exchange import Exchange

# For the gateway's own tools. OpenAI Agents gives up at 5 s, and by default allows a model ten turns, so each must
# count. A client that asks to hear of progress is ready for more.
SHORT_WAIT_SECONDS, WAIT_WITH_PROGRESS_SECONDS = 4.5, 20
# For the others, which may have a program behind them that would rather wait than poll. LlamaIndex gives up at 30 s.
LONG_WAIT_SECONDS = 25
# For how long a read gets the short wait after its client has hung up on it.
HANG_UP_KEPT_SECONDS = 600

# By agent and tool: the read that is under way or was hung up on, as a way to tell which, and when to forget it.
_reads: dict[tuple[int, str], tuple[Callable[[], bool], Deadline]] = {}


def own_tool_wait(exchange: Exchange) -> float:
    return SHORT_WAIT_SECONDS if exchange.progress_token is None else WAIT_WITH_PROGRESS_SECONDS


@contextmanager
def call_wait(exchange: Exchange) -> Iterator[float]:
    """Give the seconds to wait for the call that the block makes, and notice if its client hangs up on a read.

    Nothing in a request says how soon its client gives up. A model that tries a write again is given the first call's
    `task_id` by the duplicate guard, but it would wait in vain for a slow read each time.
    """
    name = exchange.message["params"]["name"]
    if name in own_tools.NAMES:
        yield LONG_WAIT_SECONDS if name == own_tools.CALL else own_tool_wait(exchange)
        return
    tool, read = exchange.snapshot.capabilities.get(name), (exchange.caller.agent.id, name)
    if not (tool and tool.is_read):
        yield LONG_WAIT_SECONDS
    elif _was_hung_up_on(read):
        yield SHORT_WAIT_SECONDS
    else:
        client_left = exchange.environ[CLIENT_LEFT]
        _reads[read] = noted = client_left, Deadline.after(HANG_UP_KEPT_SECONDS)
        try:
            yield LONG_WAIT_SECONDS
        finally:
            # Once it has its reply, every client seems to have left.
            if not client_left() and _reads.get(read) is noted:
                del _reads[read]


def _was_hung_up_on(read: tuple[int, str]) -> bool:
    if read not in _reads:
        return False
    client_left, kept_until = _reads[read]
    return client_left() and not kept_until.passed()
