"""The two admission routes over HTTPS."""

import asyncio
import logging
import ssl
import time
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from webhook import metrics
from webhook.resources import names
from webhook.server.callers.gate import WAY_OUT, Gate
from webhook.server.connections import Connection, Connections, Listener
from webhook.server.handler import BadRequest, Handler, denied

log = logging.getLogger(__name__)

LARGEST_BODY = 7 * 2**20  # the API server's own limit on an object, twice over for an update, and a margin
BODY_SECONDS = 10  # by then the API server has given up

_IS_BEST_EFFORT = {"/mutate": False, "/mutate-best-effort": True}
_JSON = {"Content-Type": "application/json"}
_USUAL_REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"


class _Reply(web.Response):
    """The usual reply, on a connection that stays open. Working out its headers anew costs a tenth of a small pod."""

    keep_alive = True
    body: bytes = b""

    def __init__(self, body: bytes, seconds: float) -> None:
        self.body, self._seconds = body, seconds  # nothing else of a Response is read, so nothing else is set up

    async def prepare(self, request: web.BaseRequest) -> None:
        try:
            await request.writer.write_eof(_USUAL_REPLY % (len(self.body), self.body))
        finally:  # The pod need not wait for this, and a reply that came too late must count too.
            metrics.ADMISSION_DURATION.observe(self._seconds)

    async def write_eof(self, data: bytes = b"") -> None:
        """All is written by now."""


class AdmissionServer:
    """Takes reviews from whoever the gate lets through. Without a cluster there is no gate, and no tenant."""

    def __init__(self, handler: Handler, connections: Connections) -> None:
        self._handler = handler
        self._listener = Listener(connections, self._respond)
        self._reading: set[asyncio.Task[object]] = set()  # requests whose bodies are still arriving
        self._draining = False
        self._gate: Gate | None = None

    async def start(self, host: str | None, port: int, tls: ssl.SSLContext, gate: Gate | None) -> None:
        self._gate = gate
        await self._listener.start(host, port, tls, gate)

    def drain(self) -> None:
        """Goes on serving, but ends each connection with its next reply, so that clients move to other replicas."""
        self._draining = True

    async def stop(self) -> None:
        self._listener.stop_accepting()
        if self._reading:  # aiohttp reads nothing more once it is shutting down
            await asyncio.wait(self._reading, timeout=BODY_SECONDS)
        await self._listener.close(BODY_SECONDS)
        if self._gate:
            self._gate.close()

    async def _respond(self, request: web.BaseRequest) -> web.Response:
        started = time.perf_counter()
        if gate := self._gate:
            if not (transport := request.transport):  # nobody waits for a reply, and we cannot tell who asked
                return web.Response(status=403)
            peer = cast(Connection, transport.get_protocol()).peer
            if peer and await gate.refuses(peer):
                return _forbidden(f"{peer.address} is taken for a tenant's pod. {WAY_OUT}")
        try:
            best_effort = _check(request)
            content = request.content
            body = content.read_nowait() if content.is_eof() else await self._read(request)
            status, reply = 200, await self._handler.answer(body, best_effort)
        except BadRequest as error:
            metrics.ADMISSIONS.counts["bad_request", error.reason] += 1
            log.info("bad request", extra={"reason": error.reason, "error": error, "client": request.remote})
            status, reply = error.status, denied("", error.status, str(error))
        if status == 200 and request.keep_alive and not self._draining:
            return _Reply(reply, time.perf_counter() - started)
        if status == 200:
            metrics.ADMISSION_DURATION.observe(time.perf_counter() - started)
        response = web.Response(status=status, body=reply, headers=_JSON)
        if self._draining:
            response.force_close()
        return response

    async def _read(self, request: web.BaseRequest) -> bytearray:
        body = bytearray()
        if task := asyncio.current_task():
            self._reading.add(task)
            task.add_done_callback(self._reading.discard)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while chunk := await request.content.readany():
                    body += chunk
                    if len(body) > LARGEST_BODY:
                        raise _too_large()
            return body
        except TimeoutError as error:
            raise BadRequest(408, "Timeout", f"The body did not arrive within {BODY_SECONDS} s.") from error
        except (ConnectionError, web.RequestPayloadError, HttpProcessingError) as error:
            error.__traceback__ = None  # it leads back to the request, which would live until the next collection
            raise BadRequest(400, "Malformed", "The body was cut off.") from error


def _check(request: web.BaseRequest) -> bool:
    """Refuses what it can from the headers alone, and says whether the route is the best-effort one."""
    best_effort = _IS_BEST_EFFORT.get(request.path)
    if best_effort is None:
        raise BadRequest(404, "Route", f"The routes are {' and '.join(_IS_BEST_EFFORT)}.")
    if request.method != "POST":
        raise BadRequest(405, "Route", "Send an AdmissionReview with POST.")
    if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != "application/json":
        raise BadRequest(415, "ContentType", "The Content-Type must be application/json.")
    if (request.content_length or 0) > LARGEST_BODY:
        raise _too_large()
    return best_effort


def _forbidden(why: str) -> web.Response:
    """It is plain text, since an API server shows that to whoever created the pod."""
    response = web.Response(status=403, text=f"Only API servers may call {names.PRODUCT}, and {why}\n")
    response.force_close()
    return response


def _too_large() -> BadRequest:
    return BadRequest(413, "TooLarge", f"The review is larger than {LARGEST_BODY // 2**20} MiB.")
