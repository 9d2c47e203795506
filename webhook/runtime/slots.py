"""Shares the right to write, so that no namespace can hold up another."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext
from typing import TypeVar
from weakref import WeakValueDictionary

from webhook.kube.errors import ApiError
from webhook.resources.text import quote

T = TypeVar("T")

CONCURRENT_WRITES = 4
_OVERDUE_SECONDS = 1
_OVERDUE_SECONDS_IF_SLOW = 0.02  # with a namespace whose last write was overdue
_MOST_OVERDUE = 16  # any more is the API server's own trouble, which more requests would add to


class Overdue(ApiError):
    def __init__(self, namespace: str) -> None:
        where = f"in namespace {quote(namespace)}" if namespace else "of a ClusterTrustBundle"
        super().__init__(0, f"A write {where} has had no answer yet.")


class WriteSlots:
    """Lets a few writes run at once, and only one in each namespace.

    A tenant's own admission webhook can make its writes hang. One that is overdue goes on, but gives up its slot, and
    its caller gets Overdue. So a write must record its own result.
    """

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._slots = asyncio.Semaphore(CONCURRENT_WRITES)
        self._slots_for_many = asyncio.Semaphore(CONCURRENT_WRITES)
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self._overdue: set[str] = set()
        self._slow: set[str] = set()

    async def run(self, namespace: str, write: Callable[[], Awaitable[T]], is_one_of_many: bool = False) -> T:
        """Those that are one of many queue apart, so that any other write waits only for the next free slot."""
        async with self._locks.setdefault(namespace, asyncio.Lock()):
            if namespace in self._overdue:
                raise Overdue(namespace)
            async with self._slots_for_many if is_one_of_many else nullcontext(), self._slots:
                task = start_in(self._tasks, self._attempt(namespace, write))
                await asyncio.wait(
                    [task], timeout=_OVERDUE_SECONDS_IF_SLOW if namespace in self._slow else _OVERDUE_SECONDS
                )
                if not task.done() and len(self._overdue) < _MOST_OVERDUE:
                    self._overdue.add(namespace)
                    raise Overdue(namespace)
                result = await task
        if isinstance(result, Exception):
            raise result
        return result

    async def _attempt(self, namespace: str, write: Callable[[], Awaitable[T]]) -> T | Exception:
        started = time.monotonic()
        try:
            return await write()
        except Exception as error:
            return error  # raised here, it would end every task of the leader
        finally:
            self._overdue.discard(namespace)
            (self._slow.add if time.monotonic() - started > _OVERDUE_SECONDS else self._slow.discard)(namespace)


def start_in(tasks: asyncio.TaskGroup, work: Coroutine[object, object, T]) -> asyncio.Task[T]:
    """At the end of a term, a caller may run once more before its own cancellation has been passed down to it."""
    try:
        return tasks.create_task(work)
    except RuntimeError:
        work.close()
        raise asyncio.CancelledError from None
