"""A stdio server of revision 2025-11-25 that keeps numbers exact, and fails on request.

It notes each call in the file that its argument names. With TOUCHY set it exits on a method that it does not know.
"""

import json
import os
import re
import subprocess
import sys
import time

TOOLS = ["order", "echo", "closed", "slow", "exit", "large", "leak", "surroundings", "ask", "flood", "spawn"]
TOOLS += ["remember", "held", "release", "large_id_last", "endless"]
remembered, held = [], []


def send(message, raw="null"):
    print(json.dumps({"jsonrpc": "2.0", **message}).replace('"<raw>"', raw), flush=True)


def note(what):
    with open(sys.argv[1], "a") as log:
        print(what, file=log)


def call(request, line):
    name = request["params"]["name"]
    note(name)
    value, raw = {"status": "shipped"}, "null"
    if name == "slow":
        return None
    if name == "exit":
        sys.exit(1)
    if name == "closed":
        return send({"id": request["id"], "result": {"isError": True, "content": [{"type": "text", "text": "closed"}]}})
    if name == "echo":
        value, raw = "<raw>", re.search(r'"arguments":(\{"value":("(\\.|[^"\\])*"|[\d.]+)\})', line)[1]
    if name == "ask":
        send({"id": 1, "method": "ping"})
        send({"id": 2, "method": "roots/list"})
        value = {str(each.pop("id")): each for each in (json.loads(input()), json.loads(input()))}
    if name == "flood":
        # Their answers fill the pipe, which is never read again.
        for number in range(300):
            send({"id": f"{number:04000}", "method": "ping"})
        send({"id": request["id"], "result": {"content": []}})
        return time.sleep(60)
    if name == "remember":
        remembered.append(request["params"]["arguments"]["note"])
        value = {"notes": remembered, "pid": os.getpid()}
    if name == "held":
        return held.append(request["id"])
    while name == "release" and held:
        send({"id": held.pop(), "result": {"content": [], "structuredContent": value}})
    if name == "large_id_last":
        # As the TypeScript SDK orders the fields. The text quotes the id of a call that is still waiting.
        text = json.dumps({"id": held[0]}) + "x" * request["params"]["arguments"]["size"]
        return send({"result": {"content": [{"type": "text", "text": text}]}, "id": request["id"]})
    while name == "endless":
        sys.stdout.write("x" * 70_000)
    if name == "spawn":
        value = {"pids": [os.getpid(), subprocess.Popen(["sleep", "60"]).pid]}
    others = {"large": "x" * 70_000, "leak": os.environ.get("KEY"), "surroundings": sorted(os.environ)}
    value = {name: others[name]} if name in others else value
    return send({"id": request["id"], "result": {"content": [], "structuredContent": value}}, raw)


if __name__ == "__main__":
    print("Starting, with a line that is no message", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        if request["method"] == "initialize":
            send({"id": request["id"], "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}})
        elif request["method"] == "tools/list":
            first = "cursor" not in request["params"]
            tools = [{"name": name} for name in (TOOLS[:2] if first else TOOLS[2:])]
            send({"id": request["id"], "result": {"tools": tools, "nextCursor": "more" if first else None}})
        elif request["method"] == "tools/call":
            call(request, line)
        elif request["method"] == "notifications/cancelled":
            with open(f"{sys.argv[1]}.cancelled", "w"):
                pass
        elif "id" in request and "TOUCHY" in os.environ:
            sys.exit(1)
        elif "id" in request:
            send({"id": request["id"], "error": {"code": -32601, "message": "Method not found"}})
