"""The least that a Python webhook can cost: aiohttp's low-level server reads the body and returns a constant.

python -m tests.bench.floor PORT CERTIFICATE KEY [PATCH]

An API server takes a reply only with its request's uid. So with a patch, which is in base64, that much is not constant.
"""

import asyncio
import re
import ssl
import sys

import uvloop
from aiohttp import web

_REVIEW = b'{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"%s","allowed":true%s}}'
REPLY = _REVIEW % (b"", b"")
_HEADERS = {"Content-Type": "application/json"}
_UID = re.compile(rb'"uid":"([^"]*)"')


async def _serve(port, certificate, key, patch=None):
    async def constant(request):
        await request.read()
        return web.Response(body=REPLY, headers=_HEADERS)

    async def with_patch(request):
        return web.Response(body=_REVIEW % (_UID.search(await request.read())[1], fields), headers=_HEADERS)

    fields = f',"patchType":"JSONPatch","patch":"{patch}"'.encode()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    http = web.Server(with_patch if patch else constant, access_log=None)
    server = await asyncio.get_running_loop().create_server(http, "127.0.0.1", int(port), ssl=tls)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
