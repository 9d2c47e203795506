"""The queue of a controller's keys, and the back-off of every retry."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from webhook import metrics
from webhook.kube.errors import ApiError
from webhook.kube.pace import backoff
from webhook.limits import TimeShare
from webhook.resources.status import NotReady
from webhook.resources.text import InputError
from webhook.runtime.clock import Clock
from webhook.runtime.slots import start_in

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

LONGEST_BACKOFF = 30  # nothing tells us when a quota is raised, or a policy changed
_BACKOFF_FOR_EACH_OTHER = 0.5  # refused key of the lane, since a tenant can make thousands
_MOST_APART = 8  # reconciles that go on beside the workers
_LASTING_FAILURES = 3  # fewer may pass by themselves, as when a policy is late to see a label


class _Turns(asyncio.Queue[Hashable]):
    """The lanes that wait for a worker, in order."""

    _queue: deque[Hashable]

    def move_to_front(self, lane: Hashable) -> None:
        if lane in self._queue:
            self._queue.remove(lane)
            self._queue.appendleft(lane)


class WorkQueue(Generic[K]):
    """A key is in it once however often it is added, and has one worker at a time, as in client-go's workqueue.

    Lanes take turns, and each has one worker at a time, so a slow one cannot hold up the others. A lane that is a
    namespace also rests once it has had its share of the processor. A key that is added again moves, if its lane
    is now another.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        clock: Clock,
        workers: int,
        lane_of: Callable[[K], Hashable],
        turn_seconds: float = 0,
    ) -> None:
        self._name, self._reconcile, self._clock, self._size = name, reconcile, clock, workers
        self._lane_of, self._turn_seconds = lane_of, turn_seconds
        self._ready, self._tasks = _Turns(), asyncio.TaskGroup()
        self._apart: set[asyncio.Task[object]] = set()  # former workers, which end with their turn
        self._lanes: dict[Hashable, deque[K]] = {}  # those that are ready or have a worker
        self._waiting: dict[K, float] = {}  # each since when
        self._placed: dict[K, Hashable] = {}  # the lane of each that waits and has no worker
        self._active: set[K] = set()
        self._unfinished: dict[K, float] = {}  # active or failed, each since when
        self._failures = Counter[K]()  # in a row
        self._refused: dict[Hashable, set[K]] = {}  # by lane
        self._timers: dict[K, tuple[float, asyncio.Handle]] = {}  # each with when it is due
        self._time_share = TimeShare(0.25, burst=2)
        self._errors = metrics.CONTROLLER_ERRORS.labels(name)

    def add(self, *keys: K) -> None:
        for key in keys:
            self._waiting.setdefault(key, self._clock.monotonic())
            if key not in self._active:
                self._place(key)

    def hurry(self, key: K) -> None:
        """If the key waits for a worker, its lane is the next to get one."""
        if key in self._placed:
            self._ready.move_to_front(self._placed[key])

    def add_after(self, key: K, seconds: float) -> None:
        """The earliest time asked for holds. A reconcile of the key cancels it, so each must ask again."""
        due = self._clock.monotonic() + seconds
        if key not in self._timers or due < self._timers[key][0]:
            self._cancel_timer(key)
            self._timers[key] = due, self._clock.call_later(seconds, partial(self.add, key))

    def go_on_apart(self) -> None:
        """A reconcile that will take long calls this. A new worker then takes the place of its own."""
        if (worker := asyncio.current_task()) and worker not in self._apart and len(self._apart) < _MOST_APART:
            self._apart.add(worker)
            worker.add_done_callback(self._apart.remove)
            start_in(self._tasks, self._keep_working())

    @property
    def is_empty(self) -> bool:
        """Whether no key waits for a worker."""
        return not self._waiting

    def is_pending(self, key: K) -> bool:
        """Whether the key waits for a worker, has one, or waits out its back-off."""
        return key in self._waiting or key in self._unfinished or key in self._failures

    def is_failing(self, key: K) -> bool:
        """Whether it has raised so often in a row that someone should be told."""
        return self._failures[key] >= _LASTING_FAILURES

    async def run(self) -> None:
        lag, failing = metrics.CONTROLLER_LAG.labels(self._name), metrics.CONTROLLER_FAILING.labels(self._name)
        lag.set_function(self._lag)
        failing.set_function(lambda: sum(map(self.is_failing, self._unfinished)))
        try:
            async with asyncio.TaskGroup() as self._tasks:
                for _ in range(self._size):
                    self._tasks.create_task(self._keep_working())
        finally:
            lag.set_function(lambda: 0)
            failing.set_function(lambda: 0)
            for _, timer in self._timers.values():
                timer.cancel()

    def _lag(self) -> float:
        now = self._clock.monotonic()
        return now - min([*self._waiting.values(), *self._unfinished.values()], default=now)

    def _place(self, key: K) -> None:
        lane = self._lane_of(key)
        if key in self._placed:
            if self._placed[key] == lane:
                return
            self._lanes[self._placed[key]].remove(key)
        if lane not in self._lanes:
            self._ready.put_nowait(lane)
        self._lanes.setdefault(lane, deque()).append(key)
        self._placed[key] = lane

    async def _keep_working(self) -> None:
        while asyncio.current_task() not in self._apart:
            lane = await self._ready.get()
            namespace, turn_ends = lane if isinstance(lane, str) else "", self._clock.monotonic() + self._turn_seconds
            while self._lanes[lane]:  # its last key may have moved
                await self._work_on_next(lane, namespace)
                if self._clock.monotonic() >= turn_ends or self._time_share.wait(namespace):
                    break
                await asyncio.sleep(0)
            if rest := self._time_share.wait(namespace):
                asyncio.get_running_loop().call_later(rest, self._release, lane)
            else:
                self._release(lane)
            await asyncio.sleep(0)  # work that needs no request would otherwise never let an admission in

    async def _work_on_next(self, lane: Hashable, namespace: str) -> None:
        del self._placed[key := self._lanes[lane].popleft()]
        self._active.add(key)
        self._unfinished.setdefault(key, self._waiting.pop(key))
        self._cancel_timer(key)
        if (again_in := await self._time_share.charging(namespace, self._attempt(key, lane))) is not None:
            self.add_after(key, again_in)
        self._active.remove(key)
        if key in self._waiting:
            self._place(key)

    def _release(self, lane: Hashable) -> None:
        if self._lanes[lane]:
            self._ready.put_nowait(lane)
        else:
            del self._lanes[lane]

    async def _attempt(self, key: K, lane: Hashable) -> float | None:
        refused = self._refused.pop(lane, set())
        refused.discard(key)
        try:
            again_in = await self._reconcile(key)
            del self._failures[key]
        except NotReady:
            again_in = self._backoff(key) + _BACKOFF_FOR_EACH_OTHER * len(refused)
            refused.add(key)
        except Exception as error:
            self._report(key, error)
            return max(self._backoff(key), error.retry_after if isinstance(error, ApiError) else 0)
        finally:
            if refused:
                self._refused[lane] = refused
        del self._unfinished[key]
        return again_in

    def _backoff(self, key: K) -> float:
        self._failures[key] += 1
        return backoff(self._failures[key], LONGEST_BACKOFF)

    def _report(self, key: K, error: Exception) -> None:
        self._errors.inc()
        fields = {"controller": self._name, "object": str(key), "error": error, "failures": self._failures[key] + 1}
        level = logging.INFO if isinstance(error, ApiError) and error.status == 409 else logging.WARNING
        log.log(level, "will try again", extra=fields, exc_info=not isinstance(error, InputError | ApiError))

    def _cancel_timer(self, key: K) -> None:
        if key in self._timers:
            self._timers.pop(key)[1].cancel()
