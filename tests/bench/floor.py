"""The least that a Python webhook can cost: aiohttp's low-level server reads the body and returns a constant.

python -m tests.bench.floor PORT CERTIFICATE KEY
"""

import asyncio
import ssl
import sys

import uvloop
from aiohttp import web

REPLY = b'{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"","allowed":true}}'
_HEADERS = {"Content-Type": "application/json"}


async def _respond(request):
    await request.read()
    return web.Response(body=REPLY, headers=_HEADERS)


async def _serve(port, certificate, key):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    http = web.Server(_respond, access_log=None)
    server = await asyncio.get_running_loop().create_server(http, "127.0.0.1", int(port), ssl=tls)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
