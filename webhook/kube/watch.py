"""List, then watch, for ever."""

import asyncio
import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import aclosing
from typing import Generic, NoReturn, TypeVar

import msgspec

from webhook import metrics
from webhook.kube.decoding import Unreadable, decode, decode_item
from webhook.kube.errors import ApiError, ApiStatus
from webhook.kube.pace import REST_SECONDS, backoff, paced
from webhook.kube.reader import PAGE_SIZE, Reader
from webhook.resources.core import Object

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)
Name = tuple[str, str]  # namespace and name

_LONGEST_PAUSE = 5


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Watch(ABC, Generic[T]):
    """Keeps a subclass's store equal to one collection of the API server, through any error."""

    # The server ends a healthy watch within this time, so a longer silence means a dead connection.
    seconds = 50
    silence: float | None = None  # for a watch so short that a busy server would seem dead
    page_size = PAGE_SIZE  # the server loads a page's objects whole, even for their metadata

    def __init__(
        self, client: Reader, path: str, item: type[T], monotonic: Callable[[], float] = time.monotonic, **query: str
    ) -> None:
        self._monotonic = monotonic
        self._client, self._path, self._item, self._query = client, path, item, query
        self._list_query = query
        self._confirmed_at = self._monotonic()
        self._failures = 0  # in a row
        self.seen_until = 0.0  # every change from before this monotonic time has been applied
        self.synced = asyncio.Event()

    @abstractmethod
    def put(self, item: T) -> None: ...

    @abstractmethod
    def remove(self, name: Name) -> None: ...

    @abstractmethod
    def known(self) -> Iterable[Name]:
        """What was put and not yet removed."""

    async def prepare(self, item: T) -> T:
        """For work on an object that is too long for `put`."""
        return item

    def listed(self) -> None:
        """A list is complete, and whatever it did not name has been removed."""
        self._confirmed_at = self._monotonic()
        self.synced.set()

    def failed(self, error: ApiError) -> float:
        """Returns how long to wait before listing again."""
        level = logging.DEBUG if error.status == 410 else logging.WARNING
        log.log(level, "watch interrupted; listing again", extra={"path": self._path, "error": error})
        return max(error.retry_after, backoff(self._failures, _LONGEST_PAUSE))

    def age(self) -> float:
        return self._monotonic() - self._confirmed_at

    async def run(self) -> NoReturn:
        while True:
            try:
                version = await self.load()
                while True:
                    version = await self._follow(version)
            except ApiError as error:
                await asyncio.sleep(self.failed(error))
                self._failures += 1
            except Exception as error:  # a fault of ours must not end the replica
                log.exception("a watch failed", extra={"path": self._path})
                await asyncio.sleep(self.failed(ApiError(0, f"An internal error occurred: {type(error).__name__}")))
                self._failures += 1

    async def load(self) -> str:
        """Lists once, and returns the version from which a watch goes on."""
        # Struck off one by one: collecting ten thousand new names, and freeing them at once, would stall admissions.
        unseen, version, started = set(self.known()), "", self._monotonic()
        rest = REST_SECONDS if self.synced.is_set() else 0  # nobody is admitted before the first list
        async for page in self._client.pages(self._path, self._item, self.page_size, **self._list_query):
            version = page.metadata.resource_version
            async for data in paced(page.items or (), rest):
                unseen.discard(await self._take(decode_item(data, self._item)))
        async for name in paced(unseen, rest):
            self.remove(name)
        self.seen_until = started
        self.listed()
        return version

    async def _follow(self, version: str) -> str:
        started = self._monotonic()
        seconds = round(self.seconds * random.uniform(0.8, 1))
        query = {"resourceVersion": version, "timeoutSeconds": str(seconds), **self._query}
        silence = self.silence or self.seconds * 1.2
        stream = self._client.lines(self._path, self._item, silence, watch="true", allowWatchBookmarks="true", **query)
        async with aclosing(stream):
            async for line in stream:
                version = await self._apply(line) or version
                self._confirmed_at, self._failures = self._monotonic(), 0
        if self._monotonic() - started < seconds / 2:
            await asyncio.sleep(backoff(1, _LONGEST_PAUSE))  # a server that hangs up at once must not be hammered
        else:
            self._confirmed_at, self._failures = self._monotonic(), 0
        if self._monotonic() - started > 0.9 * seconds:  # a server cuts a watch short that has fallen behind
            self.seen_until = started
        return version

    async def _apply(self, line: bytes) -> str:
        try:
            event = decode(line, _Event)
            if event.type == "ERROR":
                status = decode(event.object, ApiStatus)
                raise ApiError(status.code, status.message)
        except msgspec.DecodeError as error:
            raise ApiError(0, f"A watch event is malformed: {error}") from error
        item = decode_item(event.object, self._item)
        names = item if isinstance(item, Unreadable) else item.metadata
        if event.type == "DELETED":
            self.remove((names.namespace, names.name))
        elif event.type != "BOOKMARK":
            await self._take(item)
        return names.resource_version

    async def _take(self, item: T | Unreadable) -> Name:
        """An object that we cannot use is dropped and reported, and its neighbours are not affected."""
        names = item if isinstance(item, Unreadable) else item.metadata
        name = names.namespace, names.name
        try:
            if isinstance(item, Unreadable):
                raise ValueError(item.problem)
            self.put(await self.prepare(item))
        except Exception as error:
            metrics.UNREADABLE_OBJECTS.inc()
            fields = {"path": self._path, "namespace": name[0], "object": name[1], "error": str(error)[:200]}
            log.warning("cannot read an object", extra=fields)
            self.remove(name)
        return name


class ChangeWatch(Watch[Object]):
    """Only says that one object changed. Reading it afresh means that a stalled watch cannot bring back an old CA."""

    def __init__(self, client: Reader, path: str, name: str, changed: Callable[[], None]) -> None:
        super().__init__(client, path, Object, fieldSelector=f"metadata.name={name}")
        self._changed = changed

    def put(self, item: Object) -> None:
        self._changed()

    def remove(self, name: Name) -> None:
        self._changed()

    def known(self) -> Iterable[Name]:
        return ()

    def listed(self) -> None:
        super().listed()
        self._changed()
