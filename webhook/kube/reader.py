"""Reads from the API server. Each caller names the type to decode, and so pays only for the fields that it reads."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, Protocol, TypeVar

import aiohttp
import msgspec
from yarl import URL

from webhook.kube.credentials import Credentials
from webhook.kube.decoding import Page, Unreadable, decode, decode_item, decode_page
from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.limits import MIB
from webhook.resources.core import Object
from webhook.resources.text import InputError, quote

log = logging.getLogger(__name__)

T = TypeVar("T")

PAGE_SIZE = 100
_LARGEST_PAGE = 4 * MIB  # a hundred objects can take 150 MiB, so a larger page is asked for again with fewer

_MOST_RETRIES = 10  # as kubectl
_NOTICEABLE_SECONDS = 3
_LAST_DATE = 2**37  # in the year 6325, which leaves room to add any lifetime

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


class DateListener(Protocol):
    """A clock that is told the `Date` of each answer, and when by its own `monotonic` the request was made."""

    def monotonic(self) -> float: ...
    def heard(self, date: float, asked_at: float) -> None: ...


class Reader:
    """Gets, lists and watches. When asked for `Object`, it has the server send metadata alone."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        credentials: Credentials,
        reload: Callable[[], Awaitable[Credentials]],
        wait_if_busy: float = 0,
    ) -> None:
        self._session, self._credentials, self._reload = session, credentials, reload
        self.namespace = credentials.namespace
        self.in_cluster = credentials.in_cluster
        self._wait_if_busy = wait_if_busy
        self._renewing = asyncio.Lock()
        self._date_listener: DateListener | None = None

    def report_dates_to(self, listener: DateListener) -> None:
        self._date_listener = listener

    async def get(self, path: str, answer: type[T]) -> T:
        return await self._call("GET", path, answer)

    async def find(self, path: str, answer: type[T]) -> T | None:
        try:
            return await self.get(path, answer)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def pages(
        self, path: str, item: type, size: int = PAGE_SIZE, /, **query: str
    ) -> AsyncIterator[Page[msgspec.Raw]]:
        limit = size
        while True:
            async with self._request("GET", path, _accept(item, "List"), query | {"limit": str(limit)}) as response:
                body = await (read_at_most(response, _LARGEST_PAGE) if limit > 1 else response.read())
                if body is None:
                    limit = max(1, limit // 8)
                    continue
                page = decode_page(body)
            yield page
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page
            limit = min(size, 2 * limit) if len(body) < _LARGEST_PAGE // 4 else limit

    async def items(self, path: str, item: type[T], **query: str) -> AsyncIterator[T]:
        """Passes over any that cannot be read, with a warning."""
        async for page in self.pages(path, item, **query):
            async for data in paced(page.items or (), rest=0):
                if isinstance(each := decode_item(data, item), Unreadable):
                    log.warning("Cannot read %s of %s: %s", quote(f"{each.namespace}/{each.name}"), path, each.problem)
                else:
                    yield each

    async def lines(self, path: str, item: type, silence: float, **query: str) -> AsyncGenerator[bytes, None]:
        """The lines of a stream, which fails once it has been silent for that many seconds."""
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=silence)
        async with self._request("GET", path, _accept(item), query, limits=timeout) as response:
            unfinished: list[bytes] = []
            async for chunk in response.content.iter_any():
                *ends, rest = chunk.split(b"\n")
                async for end in paced(ends):  # a burst of events must not starve admissions
                    if line := b"".join([*unfinished, end]):
                        unfinished.clear()
                        yield line
                unfinished.append(rest)
                await asyncio.sleep(0)

    @asynccontextmanager
    async def websocket(self, path: str, protocol: str, **query: str) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        await self._unexpired_credentials()
        try:
            async with self._session.ws_connect(
                self._url(path), protocols=[protocol], params=query, **self._options({})
            ) as socket:
                yield socket
        except aiohttp.ClientError as error:
            status = error.status if isinstance(error, aiohttp.ClientResponseError) else 0
            raise ApiError(status, f"Cannot open {path} (status {status}).") from error

    async def _call(
        self,
        method: str,
        path: str,
        answer: type[T],
        body: Any = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> T:
        data = None if body is None else msgspec.json.encode(body)
        async with self._request(
            method, path, _accept(answer) | {"Content-Type": content_type}, query, data
        ) as response:
            return decode(await response.read(), answer)

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        query: Mapping[str, str] | None,
        data: bytes | None = None,
        limits: aiohttp.ClientTimeout = _TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = await self._unexpired_credentials()
        try:
            options = self._options(headers)
            send = partial(
                self._session.request, method, self._url(path), params=query, data=data, timeout=limits, **options
            )
            asked_at = listener.monotonic() if (listener := self._date_listener) else 0
            async with await _send_with_retries(send, self._wait_if_busy) as response:
                if listener and (date := _seconds_of(response.headers.get("Date", ""))):
                    listener.heard(date, asked_at)
                if response.status == 401:
                    with suppress(ApiError):
                        await self._renew(credentials)  # so that the caller's next try has a fresh token
                if response.status >= 300:
                    raise ApiError.of(response.status, await response.read(), response.headers.get("Retry-After", ""))
                yield response
        except aiohttp.ClientHttpProxyError as error:  # its text holds the proxy's password
            raise ApiError(0, f"The proxy for {self._url('')} answered with status {error.status}.") from error
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            cause = error.strerror if isinstance(error, aiohttp.ClientConnectorError) else None
            raise ApiError(0, f"No usable answer from {self._url('')}: {cause or str(error) or 'timed out'}") from error

    async def _unexpired_credentials(self) -> Credentials:
        if self._credentials.has_expired:
            await self._renew(self._credentials)
        return self._credentials

    async def _renew(self, stale: Credentials) -> None:
        async with self._renewing:  # a login plugin may prompt, so it runs once for all who wait
            try:
                if self._credentials is stale:
                    self._credentials = await self._reload()
            except InputError as error:
                raise ApiError(401, str(error)) from error

    def _url(self, path: str) -> URL:
        return URL(self._credentials.server.rstrip("/") + path, encoded=True)

    def _options(self, headers: dict[str, str]) -> dict[str, Any]:
        credentials = self._credentials
        return {
            "headers": [*headers.items(), *credentials.headers()],
            "ssl": credentials.tls,
            "server_hostname": credentials.server_name,
            "proxy": credentials.proxy,
        }


def _seconds_of(header: str) -> int | None:
    """A proxy may write anything there, and no answer must fail for it."""
    with suppress(ValueError, OverflowError):
        if (date := parsedate_tz(header)) and 0 < (seconds := mktime_tz(date)) < _LAST_DATE:
            return seconds
    return None


async def read_at_most(response: aiohttp.ClientResponse, size: int) -> bytes | None:
    chunks = []
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        if (size := size - len(chunk)) < 0:
            return None
    return b"".join(chunks)


def _accept(answer: type, suffix: str = "") -> dict[str, str]:
    return {"Accept": _METADATA_ONLY.format(suffix) if answer is Object else "application/json"}


async def _send_with_retries(
    send: Callable[[], Awaitable[aiohttp.ClientResponse]], seconds: float
) -> aiohttp.ClientResponse:
    """Follows Retry-After for up to `seconds`. For commands: `serve` has its own retries, which hold nothing up."""
    for _ in range(_MOST_RETRIES if seconds else 0):
        response = await send()
        asked = response.headers.get("Retry-After", "")
        is_busy = response.status == 429 or response.status >= 500
        if not (is_busy and asked.isdecimal() and (pause := float(asked)) <= seconds):
            return response
        response.release()
        if pause >= _NOTICEABLE_SECONDS:
            log.warning("The API server is busy. Trying again in %d seconds.", pause)
        await asyncio.sleep(pause)
        seconds -= pause
    return await send()
