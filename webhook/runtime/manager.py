"""One term of a leader."""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any, Protocol, TypeVar

from webhook.resources.kinds import Kind
from webhook.runtime.controller import Runtime
from webhook.runtime.data_watch import Owning
from webhook.runtime.holdings import Holdings
from webhook.runtime.observer import Observer
from webhook.runtime.pruner import Pruner
from webhook.runtime.publisher import Publisher
from webhook.runtime.slots import WriteSlots
from webhook.runtime.status import Statuses, StatusRepair


class _Runnable(Protocol):
    def run(self) -> Coroutine[Any, Any, object]: ...


R = TypeVar("R", bound=_Runnable)


class Manager(Runtime):
    """Runs the leader's controllers, and holds what they share. All of it ends with the term.

    Nothing is carried over to the next term, since another leader may have written in between.
    """

    def __init__(self, runtime: Runtime, tasks: asyncio.TaskGroup, key_secrets: Collection[str]) -> None:
        """`key_secrets` are those of our namespace that no resource may read."""
        super().__init__(runtime.state, runtime.writer, runtime.clock)
        self.tasks = tasks
        self.owners: dict[Kind, Owning] = {}  # the controller of each kind that has generated objects
        self.observer = self.start(Observer(self, tasks, self.owners, key_secrets))
        self.holdings, slots = Holdings(self.observer), WriteSlots(tasks)
        self.publisher = Publisher(self, self.observer, self.holdings, slots)
        self.pruner = Pruner(self, self.observer, self.holdings, slots)
        self.statuses = Statuses(self.writer, self.clock)
        self.start(StatusRepair(self, self.statuses))

    def start(self, runnable: R) -> R:
        self.tasks.create_task(runnable.run())
        return runnable
