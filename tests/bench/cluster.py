"""A real control plane with the shipped manifests, and the webhook on a core of its own."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.bench.servers import Ours
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import HOME, NAME, Installation
from tests.harness.pod_credentials import as_in_a_pod
from tests.harness.waiting import eventually

_WRITERS = 8


class PinnedInstallation(Installation):
    _with_values = True

    def replica(self, *args, port=None, ready=True):
        directory, args = self.control_plane.directory, [*(self._args if self._with_values else ()), *args]
        options = as_in_a_pod(self.control_plane, self.api.token(HOME, NAME), directory)
        return self._cleanup.enter_context(Ours(directory, *args, port=port, ready=ready, **options))

    def restart(self, *args, with_values=True):
        """Returns once the controllers run, since they take memory too."""
        self._with_values = with_values
        self.webhook.stop()
        self.start(*args)
        eventually(lambda: self.webhook.metric("leader"), 60)

    def create_all(self, documents):
        with ThreadPoolExecutor(_WRITERS) as pool:
            for _ in pool.map(self.api.create, documents):
                pass


@contextmanager
def installed(directory, *, audit=False, yielding=False, values=None):
    """A `yielding` control plane gives way at once to a client on the same core."""
    with ExitStack() as stack:
        # On Linux, the scheduling policy belongs to a thread and passes to its children.
        policy = os.SCHED_IDLE if yielding else os.SCHED_OTHER
        with ThreadPoolExecutor(initializer=os.sched_setscheduler, initargs=(0, policy, os.sched_param(0))) as pool:
            control_plane = pool.submit(stack.enter_context, ControlPlane(directory, audit=audit)).result()
        yield stack.enter_context(PinnedInstallation(control_plane, values=values))
