"""On the path of a gateway that is sent generated input: Python may reach only the ports that the test names."""

import os
import sys

PORTS = {int(port) for port in os.environ["FENCE_PORTS"].split()}


def refuse_others(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        address = arguments[1]
    elif event == "socket.getaddrinfo":
        address = arguments
    else:
        return
    if address[0] != "127.0.0.1" or int(address[1] or 0) not in PORTS:
        print(f"Fence: stopped {event} to {address}", file=sys.stderr, flush=True)
        raise PermissionError("outside the test's own servers")


sys.addaudithook(refuse_others)
print("Fence is up", file=sys.stderr, flush=True)
