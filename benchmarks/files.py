"""What moving a file costs as it grows: the server's peak memory, its CPU time, and the wait of other calls.

python -m benchmarks.files [--sizes 1 10 100] [--cluster]

A new server takes each file four ways, one after another, while one caller makes small writes.
"""

import argparse
import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.processes import cpu_seconds, peak_mb
from benchmarks.rig import new_rig
from benchmarks.tables import print_machine, print_table
from tests.support.api import Api
from tests.support.http_service import Answer, run_http_service
from tests.support.stored_files import PDF, attach_scan, download, fetch_scan, tool, upload

MB = 2**20
TIMEOUT_MS = 120_000


def move(api, service, content):
    """Upload, download, fetch from a service that has a credential to look for, and send to it as multipart."""
    service.on("GET", "/fetch_scan", Answer(body=content, headers=PDF))
    digest = hashlib.sha256(content).hexdigest()
    uploaded = upload(api, content)
    assert download(api, uploaded).content == content
    fetched = api.call("fetch_scan")["result"]
    assert fetched["sha256"] == digest
    assert api.call("attach_scan", {"scan": fetched})["status"] == "success"
    assert any(content in request.body for request in service.requests if request.path == "/attach_scan")


def measure(megabytes, cluster):
    with run_http_service() as service, new_rig(cluster) as rig, ThreadPoolExecutor(1) as mover:
        tools = [fetch_scan(timeout_ms=TIMEOUT_MS), attach_scan(timeout_ms=TIMEOUT_MS), tool("small")]
        shop = {"name": "shop", "adapter": "http", "config": {"base_url": service.url}}
        key = {"name": "shop-key", "service": "shop", "type": "bearer", "secret": "sk-shop/9f8e+7d6c5b4a"}
        rig.gateway.apply({"services": [shop], "credentials": [key], "capabilities": tools})
        api = Api(rig.gateway.start().url, rig.key)
        server = rig.gateway.programs["server"].process.pid
        move(api, service, b"Loads the code.")
        content = random.Random(0).randbytes(megabytes * MB)
        idle, spent, slowest = peak_mb(server), cpu_seconds([server]), 0
        moving = mover.submit(move, Api(api.http.base_url, rig.key), service, content)
        while not moving.done():
            asked = time.perf_counter()
            assert api.call("small")["status"] == "success"
            slowest = max(slowest, time.perf_counter() - asked)
            time.sleep(0.1)
        moving.result()
        spent, peak = cpu_seconds([server]) - spent, peak_mb(server)
    return [f"{megabytes} MB", f"{peak:.0f} MB", f"{peak - idle:.0f} MB", f"{spent:.1f} s", f"{1000 * slowest:.0f} ms"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 10, 100], help="in MB")
    parser.add_argument("--cluster", action="store_true", help="on PostgreSQL and Redis")
    options = parser.parse_args()
    print_machine()
    rows = [measure(size, options.cluster) for size in options.sizes]
    print_table(["File", "Peak memory", "More than idle", "CPU time", "Slowest small write"], rows)


if __name__ == "__main__":
    main()
