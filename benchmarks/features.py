"""Times features through the interfaces that people call, on a running gateway, with a small input and a large one.

python -m benchmarks.features [adapters] [clients] [replies] [approvals] [tools] [commands] [--seconds 1]

One caller waits for each answer, and checks it. The two inputs take turns, and a figure is the median of at least three
turns after one that is not counted. Times include the caller's own parsing. Gateways are embedded, and search by words
alone unless given `--encoder`, since computing 10,000 vectors takes minutes.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial
from statistics import median

import httpx
from mcp.server.caching import CacheHint
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
from reach_client import Reach
from websockets.sync.client import connect

from benchmarks import orders
from benchmarks.rig import new_rig
from benchmarks.scale.capabilities import catalogue
from benchmarks.tables import print_machine, print_table
from benchmarks.traffic import steady
from tests.support.api import Api
from tests.support.asgi_server import run_asgi
from tests.support.http_service import Answer, run_http_service
from tests.support.mcp import Mcp

LEAST_TURNS = 3
SMALL_CALL = orders.Tool(0)
SMALL_CALLS_A_SECOND = 50
# The most that are shown whole, within a result's default 32 KB.
RECORDS = 150
ROWS = 1000
# Replies, as their number of records.
REPLIES = {"one": 1, "page": RECORDS, "100kb": 625, "5mb": 30_000}
MASK = ["customer.phone", {"preset": "emails"}, {"field": "note", "pattern": "ACC-[0-9]+"}]
AT_ONCE = 50
# The approval queue shows this many at a time.
QUEUE_PAGE = 50
QUERY = "track the parcels and refunds of a branch"
COUNT_SCHEMA = {"type": "object", "required": ["count"], "properties": {"count": {"type": "integer"}}}


def records(count):
    """Orders of about 160 bytes, each with something for every entry of `MASK` to hide."""
    return [
        {
            "id": number,
            "status": "shipped",
            "customer": {"name": f"Customer {number}", "phone": f"+44 20 7946 {number % 10_000:04}"},
            "note": f"Bill ACC-{number}, and write to buyer{number}@example.com.",
        }
        for number in range(count)
    ]


def require(condition, found):
    if not condition:
        raise SystemExit(f"An unexpected answer: {str(found)[:600]}")


def call(api, name, params=None):
    reply = api.call(name, params)
    require(reply.get("status") == "success" and reply["result"], reply)
    return reply


def seconds_of(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def row(name, inputs, small_seconds, large_seconds):
    times = (f"{1000 * each:,.1f} ms" for each in (small_seconds, large_seconds))
    return name, inputs, *times, f"{large_seconds / small_seconds:.1f}"


class Bench:
    """The gateways and services. Each is started when a part first needs it, and runs until `running` closes."""

    def __init__(self, options, running):
        self.options, self.running = options, running

    def compare(self, name, inputs, small, large, most_turns=1000):
        """The table's row for two actions that take turns."""
        small(), large()
        turns, end = [], time.perf_counter() + self.options.seconds
        while len(turns) < LEAST_TURNS or (time.perf_counter() < end and len(turns) < most_turns):
            turns.append((seconds_of(small), seconds_of(large)))
        return row(name, inputs, *map(median, zip(*turns, strict=True)))

    def new_gateway(self):
        rig = self.running.enter_context(new_rig(cluster=False, encoder=self.options.encoder))
        return rig, rig.start_service()[0]

    def start_with_approvals(self):
        """A gateway with a write that is held, and an approver's client."""
        rig, port = self.new_gateway()
        held = orders.capability_entry(orders.Tool(0, "POST"), name="refund", requires_approval=True)
        rig.gateway.apply(orders.manifest(port, []) | {"capabilities": [held]})
        rig.gateway.run("user", "approver", "--role", "approver")
        key = rig.gateway.run("key", "--user", "approver").stdout.strip()
        return Api(rig.start().gateway.url, rig.key), Api(rig.gateway.url, key)

    @cached_property
    def rig(self):
        """A gateway with a small call, and a tool for each of `REPLIES`. The two largest are masked."""
        rig, port = self.new_gateway()
        service, manifest = self.running.enter_context(run_http_service()), orders.manifest(port, [SMALL_CALL])
        manifest["services"].append({"name": "lists", "adapter": "http", "config": {"base_url": service.url}})
        for name, count in REPLIES.items():
            body = json.dumps(records(count)).encode()
            service.on("GET", f"/{name}", Answer(body=body, headers={"Content-Type": "application/json"}))
            tool = {"name": f"list_{name}", "description": "Lists orders.", "input_schema": {"type": "object"}}
            tool |= {"endpoint_config": {"service": "lists", "path": f"/{name}"}, "timeout_ms": 60_000}
            manifest["capabilities"].append(tool | ({"mask": MASK} if count > RECORDS else {}))
        rig.gateway.apply(manifest)
        return rig.start()

    @cached_property
    def api(self):
        return Api(self.rig.gateway.url, self.rig.key)

    @cached_property
    def catalogues(self):
        """A gateway with few tools and one with many, which its agent may all call."""
        rigs = []
        for count in self.options.tools:
            rig, port = self.new_gateway()
            rig.gateway.apply(catalogue(port, count))
            rig.start().drain()
            rigs.append(rig)
        return rigs

    def compare_catalogues(self, name, action_on):
        inputs = "{:,} and {:,} tools".format(*self.options.tools)
        return self.compare(name, inputs, *map(action_on, self.catalogues, self.options.tools))


def upstream_mcp_server(name, ttl_ms):
    server = MCPServer("upstream", log_level="CRITICAL", cache_hints={"tools/list": CacheHint(ttl_ms)})

    @server.tool(name, annotations=ToolAnnotations(read_only_hint=True))
    async def upstream_orders(count: int) -> str:
        """Lists orders."""
        return json.dumps(records(count))

    return server.streamable_http_app(json_response=True)


def adapters(bench):
    """A SQL statement on PostgreSQL, and a tool of a server on the official MCP SDK, both called over REST."""
    gateway = bench.rig.gateway
    with (
        orders.running_database() as postgres,
        run_asgi(upstream_mcp_server("upstream_orders", ttl_ms=0)) as url,
        run_asgi(upstream_mcp_server("cached_orders", ttl_ms=60_000)) as cached_url,
    ):
        manifest = orders.sql_manifest(postgres)
        statement = "SELECT id, status, tracking_number FROM orders WHERE id < :count ORDER BY id"
        endpoint = {"service": "database", "statement": statement}
        manifest["capabilities"].append(
            manifest["capabilities"][0]
            | {"name": "sql_orders", "input_schema": COUNT_SCHEMA, "endpoint_config": endpoint}
        )
        exploring = {"service": "database", "explore": "query", "tables": {"orders": "*"}}
        manifest["capabilities"].append({"name": "query_database", "endpoint_config": exploring})
        servers = {"upstream": url, "cached": cached_url}
        for name, at in servers.items():
            manifest["services"].append({"name": name, "adapter": "mcp", "config": {"base_url": f"{at}/mcp"}})
        gateway.apply(manifest)
        for name in servers:
            gateway.run("import", "--service", name, "--activate", "--accept-reads")
        upstream = Mcp(url, key=None)
        upstream.api.http.headers.update({"Content-Type": "application/json", "Accept": "application/json"})

        def through(name, count):
            return partial(call, bench.api, name, {"count": count})

        def directly(count):
            return lambda: require(not upstream.result("upstream_orders", {"count": count}).get("isError"), count)

        yield bench.compare("A SQL call", f"1 and {ROWS:,} rows", *(through("sql_orders", n) for n in (1, ROWS)))
        asking = (
            partial(call, bench.api, "query_database", {"sql": statement.replace(":count", str(n))}) for n in (1, ROWS)
        )
        yield bench.compare("The same, written by the agent", f"1 and {ROWS:,} rows", *asking)
        inputs = f"1 and {RECORDS} records"
        yield bench.compare("An upstream MCP call", inputs, *(through("upstream_orders", n) for n in (1, RECORDS)))
        cached = (through("cached_orders", n) for n in (1, RECORDS))
        yield bench.compare("The same, with a `ttlMs` on its list", inputs, *cached)
        yield bench.compare("That MCP server, called directly", inputs, directly(1), directly(RECORDS))


def clients(bench):
    """The same HTTP tools over plain REST, with the Python client, and over one open WebSocket."""
    rig, inputs, names = bench.rig, f"1 and {RECORDS} records", ("list_one", "list_page")
    address, headers = f"ws://127.0.0.1:{rig.gateway.port}/v1/ws", {"Authorization": f"Bearer {rig.key}"}
    with (
        Reach(rig.gateway.url, rig.key, http=httpx.Client(trust_env=False)) as client,
        connect(address, additional_headers=headers, proxy=None) as socket,
    ):

        def with_client(name):
            require((outcome := client.call(name)).status == "success", outcome)

        def over_socket(name, params=None, count=1):
            for number in range(count):
                socket.send(json.dumps({"type": "call", "id": number, "capability": name, "params": params or {}}))
            while count:
                message = json.loads(socket.recv(60))
                if message["type"] not in ("ready", "status"):
                    require(message["type"] == "result" and message["status"] == "success", message)
                    count -= 1

        yield bench.compare("A REST call, with httpx", inputs, *(partial(call, bench.api, name) for name in names))
        yield bench.compare("The Python client", inputs, *(partial(with_client, name) for name in names))
        yield bench.compare("A WebSocket call", inputs, *(partial(over_socket, name) for name in names))
        bursts = (partial(over_socket, SMALL_CALL.name, {"order_id": "A1"}, count) for count in (1, AT_ONCE))
        yield bench.compare("WebSocket calls sent together", f"1 and {AT_ONCE} calls", *bursts)


def replies(bench):
    """Large replies with a field, a preset and a pattern masked; and small calls at a steady rate meanwhile."""
    rig, inputs, names = bench.rig, "100 KB and 5 MB", ("list_100kb", "list_5mb")

    def masked(name):
        text = call(bench.api, name).text
        require("[redacted]" in text and not any(each in text for each in ("+44", "ACC-", "@example")), text)

    def repeat(name):
        end = time.perf_counter() + 2 * bench.options.seconds
        while time.perf_counter() < end:
            masked(name)

    def longest_small_call(name):
        with ThreadPoolExecutor(1) as thread:
            large = thread.submit(repeat, name)
            traffic = orders.over_rest(rig.gateway.port, rig.key, SMALL_CALL)
            run = steady(*traffic, SMALL_CALLS_A_SECOND, 600, until=large.done)
            large.result()
        return run.all_succeeded().percentile_ms(1) / 1000

    call(bench.api, SMALL_CALL.name, {"order_id": "A1"})
    yield bench.compare("A reply with masks", inputs, *(partial(masked, name) for name in names))
    yield row("The longest small call meanwhile", inputs, *map(longest_small_call, names))
    selecting = (partial(select, bench.api, call(bench.api, name)["task_id"]) for name in names)
    yield bench.compare("A `select` on its stored result", inputs, *selecting)


def select(api, task_id):
    reply = api.get(f"/v1/tasks/{task_id}", select="length([?id > `99`])")
    require(reply.get("result") in (count - 100 for count in REPLIES.values()), reply)


class Queue:
    """A gateway of its own on which a number of writes wait for approval."""

    def __init__(self, bench, length):
        self._agent, self._approver = bench.start_with_approvals()
        self._held = [self._agent.call("refund", {"order_id": f"A{number}"}) for number in range(length)]
        require(all(each.get("status") == "awaiting_approval" for each in self._held), self._held[-1])

    def list(self):
        page = self._approver.get("/v1/approvals")
        require(len(page.get("approvals", ())) == QUEUE_PAGE, page)

    def release(self):
        """From the vote until the agent has the call's result."""
        held = self._held.pop()
        vote = self._approver.post(f"/v1/approvals/{held['task_id']}/decision", {"approve": True})
        require(vote.http == 200, vote)
        require((ended := self._agent.finished(held))["status"] == "success", ended)


def approvals(bench):
    lengths = QUEUE_PAGE, bench.options.waiting
    short, long = (Queue(bench, length) for length in lengths)
    inputs = "{} and {:,} waiting".format(*lengths)
    yield bench.compare(f"Listing {QUEUE_PAGE} approvals", inputs, short.list, long.list)
    yield bench.compare("A release, from vote to result", inputs, short.release, long.release, QUEUE_PAGE // 2)


def tools(bench):
    def listing(path):
        def action_on(rig, count):
            mcp = Mcp(rig.gateway.url, rig.key, path=path)
            return lambda: require(len(listed := mcp.tools()) >= (count if "all" in path else 1), len(listed))

        return action_on

    def rest_search(rig, _):
        api = Api(rig.gateway.url, rig.key)
        return lambda: require((found := api.get("/v1/tools", q=QUERY)).get("tools"), found)

    def mcp_search(rig, _):
        search = partial(Mcp(rig.gateway.url, rig.key).result, "reach_search_tools", {"query": QUERY})
        return lambda: require("parcels" in str(found := search()) and not found.get("isError"), found)

    yield bench.compare_catalogues("`tools/list`, which offers search", listing("/mcp"))
    yield bench.compare_catalogues("`tools/list` of all", listing("/mcp?tools=all"))
    yield bench.compare_catalogues("A search over REST", rest_search)
    yield bench.compare_catalogues("A search over MCP", mcp_search)


def commands(bench):
    """From the start of the process to its end, for one command that opens no store and one that writes to it."""
    for words in (["--help"], ["key", "agent"]):
        name = f"`reach {' '.join(words)}`"
        yield bench.compare_catalogues(name, lambda rig, _, words=words: partial(rig.gateway.run, *words))


PARTS = {part.__name__: part for part in (adapters, clients, replies, approvals, tools, commands)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    add("--seconds", type=float, default=1, help="for each row")
    add("--tools", type=int, nargs=2, default=[100, 10_000], metavar=("FEW", "MANY"))
    add("--waiting", type=int, default=500, help=f"approvals in the long queue; at least {QUEUE_PAGE}")
    add("--encoder", action="store_true", help="load the search model")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part named {min(unknown)}")
    print_machine("embedded", "with the search model" if options.encoder else "search by words alone")
    with ExitStack() as running:
        bench = Bench(options, running)
        rows = (each for name in options.parts or PARTS for each in PARTS[name](bench))
        print_table(["Feature", "Inputs", "Small", "Large", "Ratio"], rows, labels=2)


if __name__ == "__main__":
    main()
