"""List, then watch, for ever."""

import asyncio
import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import aclosing
from typing import Generic, NoReturn, TypeVar

import msgspec

from webhook.kube.backoff import backoff
from webhook.kube.client import Client
from webhook.kube.errors import ApiError, Status
from webhook.kube.pace import REST_SECONDS, paced
from webhook.resources.core import Object

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
Name = tuple[str, str]  # namespace and name

_LONGEST_PAUSE = 5


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode


class Watch(ABC, Generic[T]):
    # The server ends a healthy watch within this time, so a longer silence means a dead connection.
    seconds = 50

    def __init__(self, client: Client, path: str, item: type[T], **query: str) -> None:
        self._client, self._path, self._item, self._query = client, path, item, query
        self._list_query = query
        self._decode = msgspec.json.Decoder(item).decode
        self._confirmed_at = time.monotonic()
        self._failures = 0
        self.synced = asyncio.Event()

    @abstractmethod
    def put(self, item: T) -> None: ...

    @abstractmethod
    def remove(self, name: Name) -> None: ...

    @abstractmethod
    def known(self) -> Iterable[Name]:
        """What was put and not yet removed."""

    def listed(self) -> None:
        """A list is complete, and whatever it did not name has been removed."""
        self._confirmed_at = time.monotonic()
        self.synced.set()

    def failed(self, error: ApiError) -> float:
        """Returns how long to wait before listing again."""
        level = logging.DEBUG if error.status == 410 else logging.WARNING
        log.log(level, "watch interrupted; listing again", extra={"path": self._path, "error": error})
        return max(error.retry_after, backoff(self._failures, _LONGEST_PAUSE))

    def age(self) -> float:
        return time.monotonic() - self._confirmed_at

    async def run(self) -> NoReturn:
        while True:
            try:
                version = await self.load()
                while True:
                    version = await self._follow(version)
            except ApiError as error:
                await asyncio.sleep(self.failed(error))
                self._failures += 1

    async def load(self) -> str:
        """Lists once, and returns the version from which a watch goes on."""
        # Struck off one by one: collecting ten thousand new names, and freeing them at once, would stall admissions.
        unseen, version = set(self.known()), ""
        rest = REST_SECONDS if self.synced.is_set() else 0  # nobody is admitted before the first list
        async for page in self._client.pages(self._path, self._item, **self._list_query):
            version = page.metadata.resource_version
            async for item in paced(page.items or (), rest):
                unseen.discard((item.metadata.namespace, item.metadata.name))
                self.put(item)
        async for name in paced(unseen, rest):
            self.remove(name)
        self.listed()
        return version

    async def _follow(self, version: str) -> str:
        started = time.monotonic()
        seconds = round(self.seconds * random.uniform(0.8, 1))
        query = {"resourceVersion": version, "timeoutSeconds": str(seconds), **self._query}
        stream = self._client.lines(
            self._path, self._item, self.seconds * 1.2, watch="true", allowWatchBookmarks="true", **query
        )
        async with aclosing(stream):
            async for line in stream:
                version = self._apply(line)
                self._confirmed_at, self._failures = time.monotonic(), 0
        if time.monotonic() - started < seconds / 2:
            await asyncio.sleep(backoff(1, _LONGEST_PAUSE))  # a server that hangs up at once must not be hammered
        else:
            self._confirmed_at, self._failures = time.monotonic(), 0
        return version

    def _apply(self, line: bytes) -> str:
        try:
            event = _decode_event(line)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                raise ApiError(status.code, status.message)
            item = self._decode(event.object)
        except msgspec.DecodeError as error:
            raise ApiError(0, f"A watch event is malformed: {error}") from error
        if event.type == "DELETED":
            self.remove((item.metadata.namespace, item.metadata.name))
        elif event.type != "BOOKMARK":
            self.put(item)
        return item.metadata.resource_version
