"""A service that costs almost nothing, so that what is measured is the gateway. Its first path segment is:

a number                answers after that many ms, about the order that the next segment names
flaky, dead             503 for a seeded 6% of requests; for all
hang                    never answers
drip-head, drip-body    sends that part in small pieces, over 4 s
health...               answers at once
count                   says how many requests it has had for each of those paths' first segments
"""

import asyncio
import json
import random
import sys
from collections import Counter

import httptools
import uvloop

BODY = b'{"status":"shipped","order_id":"A1","total":49.90,"tracking_number":"SF100200300400"}'
DRIP_SECONDS = 4


def head(status, body):
    return b"HTTP/1.1 %d -\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % (status, len(body))


HEAD, UNAVAILABLE = head(200, BODY), head(503, b"")


class Service(asyncio.Protocol):
    requests = Counter()
    chance = random.Random(6)

    def connection_made(self, transport):
        self.transport = transport
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        _, kind, self.order, *_ = *url.partition(b"?")[0].split(b"/"), b"A1"
        self.kind = kind.decode()

    def on_message_complete(self):
        self.requests[self.kind] += self.kind != "count"
        if self.kind.isdigit():
            body = BODY.replace(b"A1", self.order)
            self.send(head(200, body) + body, int(self.kind) / 1000)
        elif self.kind.startswith("health"):
            self.send(HEAD + BODY)
        elif self.kind in ("flaky", "dead"):
            self.send(UNAVAILABLE if self.kind == "dead" or self.chance.random() < 0.06 else HEAD + BODY)
        elif self.kind == "drip-head":
            self.drip(b"", HEAD, BODY)
        elif self.kind == "drip-body":
            self.drip(HEAD, BODY, b"")
        elif self.kind == "count":
            count = json.dumps(self.requests).encode()
            self.send(head(200, count) + count)

    def drip(self, before, slowly, after):
        self.send(before)
        for index in range(len(slowly)):
            self.send(slowly[index : index + 1], DRIP_SECONDS * index / len(slowly))
        self.send(after, DRIP_SECONDS)

    def send(self, data, delay=0):
        if delay:
            asyncio.get_running_loop().call_later(delay, self.send, data)
        elif not self.transport.is_closing():
            self.transport.write(data)


async def main(port):
    server = await asyncio.get_running_loop().create_server(Service, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
