"""Which workload restarts next. It reads and writes nothing, and is told the time."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from heapq import nsmallest
from math import inf

from webhook.controllers.restarts.due import Due
from webhook.controllers.restarts.journal import Restart, WorkloadRef

PAUSE = 3  # times the timeout of a rollout: how long a failure in one namespace holds up the others
_CLOCK_SECONDS = 2  # we know the API server's time no better
_MOST_PASSED_OVER = 100  # for one turn

_Contents = tuple[str, str]  # an object, and its contents


def still_to_do(due: Due, last: Restart | None) -> Due | None:
    """Leaves out what the workload has been restarted for already, whatever came of that."""
    done = last.contents if last else {}
    # A pod that the restart itself made would lack the resource after the next one too.
    ended = (last.ended_at or last.at).timestamp() + _CLOCK_SECONDS if last and not last.is_under_way else inf
    changes = {
        origin: change
        for origin, change in due.changes.items()
        if done.get(origin) != change.contents or due.missed.get(origin, 0) > ended
    }
    renewed, tags, certificates = last.certificate if last else 0, set(last.tags if last else ()), []
    for pod in due.certificates:
        created = pod.started.created
        # Its age is counted apart, so that a restart in vain for a name never lets the certificate run out.
        left = tuple(
            each
            for each in pod.faults
            if (created > renewed if each.is_of_age else created > ended or each.tags - tags)
        )
        certificates += [pod._replace(faults=left)] if left else []
    return replace(due, changes=changes, certificates=certificates) if changes or certificates else None


class RestartScheduler:
    """Shares the restarts fairly between namespaces, and holds back those of a change that has made one fail."""

    def __init__(self, timeout_seconds: float) -> None:
        self._pause = PAUSE * timeout_seconds
        self._queues: dict[str, deque[Due]] = {}  # by namespace
        self._stopped: set[tuple[_Contents, str]] = set()  # each in a namespace
        self._first_failures: dict[_Contents, dict[str, float]] = {}  # when, by namespace
        self._rested_at: dict[str, float] = {}
        self.active: dict[WorkloadRef, float] = {}  # each since when

    def line_up(self, waiting: Iterable[Due]) -> None:
        self._queues = {}
        for due in sorted(waiting, key=lambda each: each.expires):
            self._queues.setdefault(due.workload.namespace, deque()).append(due)

    def note_failures(self, failed: Iterable[Restart]) -> None:
        """Takes all that still stand. Only a namespace's first for a change pauses the others."""
        self._stopped = set()
        for restart in failed:
            namespace = restart.workload.namespace
            self._stopped |= {((origin, restart.contents[origin]), namespace) for origin in restart.changes}
            for origin in restart.holds_others:
                failures = self._first_failures.setdefault((origin, restart.contents[origin]), {})
                failures.setdefault(namespace, (restart.failed_at or restart.at).timestamp())

    def forget_all_but(self, present: set[_Contents], now: float) -> None:
        self._first_failures = {each: when for each, when in self._first_failures.items() if each in present}
        self._rested_at = {namespace: at for namespace, at in self._rested_at.items() if at > now - 86400}

    def is_stopped(self, due: Due, now: float) -> bool:
        """A certificate's expiry waits for nobody: those pods will fail anyway."""
        if due.is_urgent:
            return False
        for origin, change in due.changes.items():
            contents = origin, change.contents
            if (contents, due.workload.namespace) in self._stopped or now < self.paused_until(contents):
                return True
        return False

    def paused_until(self, contents: _Contents) -> float:
        failures = self._first_failures.get(contents, {}).items()
        return max(
            (at + self._pause for namespace, at in failures if (contents, namespace) in self._stopped), default=0
        )

    def take(self, now: float, may_go: Callable[[Due], bool]) -> Due | None:
        """Namespaces take turns, and each rests for as long as its last rollout took, unless no other is waiting.

        A failure, or a window that closes, can hold back thousands at once. Going through them all would hold up
        admissions, so it gives up after some: the next line-up leaves them out.
        """
        rolling = Counter(workload.namespace for workload in self.active)

        def order(namespace: str) -> tuple[int, bool, float]:
            rested_at = self._rested_at.get(namespace, 0)
            return rolling[namespace], not (self._queues[namespace][0].is_urgent and rested_at <= now), rested_at

        foremost, passed_over = nsmallest(_MOST_PASSED_OVER, self._queues, key=order), 0
        while foremost and passed_over < _MOST_PASSED_OVER:
            namespace = min(foremost, key=order)
            due = self._queues[namespace].popleft()
            if not self._queues[namespace]:
                del self._queues[namespace]
                foremost.remove(namespace)
            if due.workload in self.active:
                continue
            if not self.is_stopped(due, now) and may_go(due):
                self.active[due.workload] = now
                return due
            passed_over += 1
        return None

    def take_overdue(self, now: float, may_go: Callable[[Due], bool]) -> Due | None:
        """Finds a workload whose certificate cannot wait for a turn, in a namespace where nothing rolls."""
        rolling = {workload.namespace for workload in self.active}
        overdue = (name for name, queue in self._queues.items() if name not in rolling and queue[0].is_overdue(now))
        for namespace in nsmallest(_MOST_PASSED_OVER, overdue, key=lambda name: self._rested_at.get(name, 0)):
            if may_go(due := self._queues[namespace][0]):
                self.active[due.workload] = now
                return due
        return None

    def release(self, workload: WorkloadRef, now: float) -> None:
        self._rested_at[workload.namespace] = now + (now - self.active.pop(workload))
