"""Runs `reach` at another time and place: `python transplant.py MANAGE_PY ARGUMENT...`.

A stored call expires, and its secrets and approvals are bound to the service's address. Editing those in a release's
data would prove nothing about that data, so the process's surroundings are moved instead:

- `REACH_TEST_CLOCK_SHIFT` is added to its clock, in seconds.
- Its connections to `STORED_ADDRESS` go to the loopback port `REACH_TEST_FORWARD_TO`.
"""

import os
import runpy
import socket
import sys
import time

STORED_ADDRESS = ("127.0.0.1", 9)


def shift_clock(seconds):
    import time_machine  # An earlier release's environment may lack it, and runs on the real clock.

    time_machine.travel(time.time() + seconds).start()
    time.time()  # The moved clock stands still until it is first read.


def forward_connections(port):
    import uvloop

    connect, create_connection = socket.socket.connect, uvloop.Loop.create_connection

    def forwarded(address):
        return ("127.0.0.1", port) if address == STORED_ADDRESS else address

    socket.socket.connect = lambda self, address: connect(self, forwarded(address))
    # Given a host and a port, uvloop connects without a Python socket.
    uvloop.Loop.create_connection = lambda self, factory, host=None, port=None, **options: create_connection(
        self, factory, *forwarded((host, port)), **options
    )


if __name__ == "__main__":
    if shift := os.environ.get("REACH_TEST_CLOCK_SHIFT"):
        shift_clock(float(shift))
    forward_connections(int(os.environ["REACH_TEST_FORWARD_TO"]))
    del sys.argv[0]
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
