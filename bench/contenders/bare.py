"""Judges nothing: what TLS, HTTP and the kernel cost by themselves, and with `decoding`, the review as dicts too."""

import asyncio
import ssl
import sys

import httptools
import msgspec
import uvloop

_, PORT, WORK = sys.argv


class Bare(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.body = transport, b""
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def on_body(self, part):
        self.body += part

    def on_message_complete(self):
        if WORK == "decoding":
            msgspec.json.decode(self.body)
        self.body = b""
        self.transport.write(b'HTTP/1.1 200 OK\r\ncontent-length: 16\r\n\r\n{"response":"-"}')


async def main():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("tls/tls.crt", "tls/tls.key")
    server = await asyncio.get_running_loop().create_server(Bare, "127.0.0.1", int(PORT), ssl=tls)
    await server.serve_forever()


uvloop.run(main())
