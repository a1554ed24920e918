"""A service that costs almost nothing, so that what is measured is the gateway. `/MS/...` answers after MS ms."""

import asyncio
import sys

import httptools
import uvloop

BODY = b'{"status":"shipped","order_id":"A1","total":49.90,"tracking_number":"SF100200300400"}'
REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


class Service(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.delay = int(url.split(b"/")[1]) / 1000

    def on_message_complete(self):
        if self.delay:
            asyncio.get_running_loop().call_later(self.delay, self.answer)
        else:
            self.answer()

    def answer(self):
        if not self.transport.is_closing():
            self.transport.write(REPLY)


async def main(port):
    server = await asyncio.get_running_loop().create_server(Service, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
