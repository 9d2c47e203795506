"""The two admission routes over HTTPS."""

import asyncio
import logging
import ssl
import time

from aiohttp import web
from aiohttp.http import HttpProcessingError

from webhook import metrics
from webhook.server.handler import Handler, admissions
from webhook.server.review import BadRequest, denied

log = logging.getLogger(__name__)

LARGEST_BODY = 7 * 2**20  # the API server's own limit on an object, twice over for an update, and a margin
BODY_SECONDS = 10  # by then the API server has given up
# Large bodies share this much memory. One that does not fit is refused rather than queued behind a stalled client.
LARGE_BODIES_BUDGET = 256 * 2**20
_SMALL_BODY = 256 * 2**10

_IS_BEST_EFFORT = {"/mutate": False, "/mutate-best-effort": True}
_JSON = {"Content-Type": "application/json"}
# Longer than the API server's 90 s, so that we never close a connection just as it sends a request.
_KEEP_ALIVE_SECONDS = 120
_HANDSHAKE_SECONDS = 10
_BACKLOG = 2048


class AdmissionServer:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._buffered = 0
        self._reading: set[asyncio.Task[object]] = set()  # requests whose bodies are still arriving
        self._draining = False
        self._listener: asyncio.Server | None = None
        # The low-level server: two routes need no router.
        self._http = web.Server(
            self._respond, access_log=None, keepalive_timeout=_KEEP_ALIVE_SECONDS, auto_decompress=False
        )

    async def start(self, host: str | None, port: int, tls: ssl.SSLContext) -> None:
        self._listener = await asyncio.get_running_loop().create_server(
            self._http, host, port, ssl=tls, backlog=_BACKLOG, ssl_handshake_timeout=_HANDSHAKE_SECONDS
        )

    def drain(self) -> None:
        """Goes on serving, but ends each connection with its next reply, so that clients move to other replicas."""
        self._draining = True

    async def stop(self) -> None:
        if self._listener:
            self._listener.close()
        if self._reading:  # aiohttp reads nothing more once it is shutting down
            await asyncio.wait(self._reading, timeout=BODY_SECONDS)
        self._http.pre_shutdown()
        await self._http.shutdown(BODY_SECONDS)

    async def _respond(self, request: web.BaseRequest) -> web.Response:
        started = time.perf_counter()
        try:
            best_effort = _check(request)
            content = request.content
            body = content.read_nowait() if content.is_eof() else await self._read(request)
            response = web.Response(body=await self._handler.answer(body, best_effort), headers=_JSON)
            metrics.ADMISSION_DURATION.observe(time.perf_counter() - started)
        except BadRequest as error:
            admissions("bad_request", error.reason).inc()
            log.info("bad request", extra={"reason": error.reason, "error": error, "client": request.remote})
            response = web.Response(status=error.status, body=denied("", error.status, str(error)), headers=_JSON)
        if self._draining:
            response.force_close()
        return response

    async def _read(self, request: web.BaseRequest) -> bytearray:
        body, charged = bytearray(), 0
        if task := asyncio.current_task():
            self._reading.add(task)
            task.add_done_callback(self._reading.discard)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while chunk := await request.content.readany():
                    body += chunk
                    if len(body) > _SMALL_BODY:
                        self._buffered += len(body) - charged
                        charged = len(body)
                        self._check_room(charged)
            return body
        except TimeoutError as error:
            raise BadRequest(408, "Timeout", f"The body did not arrive within {BODY_SECONDS} s.") from error
        except (ConnectionError, web.RequestPayloadError, HttpProcessingError) as error:
            raise BadRequest(400, "Malformed", "The body was cut off.") from error
        finally:
            self._buffered -= charged

    def _check_room(self, size: int) -> None:
        if size > LARGEST_BODY:
            raise _too_large()
        if self._buffered > LARGE_BODIES_BUDGET:
            raise BadRequest(429, "Busy", "Too many large reviews are in flight. Try again.")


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


def _too_large() -> BadRequest:
    return BadRequest(413, "TooLarge", f"The review is larger than {LARGEST_BODY // 2**20} MiB.")
