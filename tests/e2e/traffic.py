"""Continuous pod creation, to see what a disruption costs."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.harness import objects
from tests.harness.api import ApiError
from tests.harness.waiting import eventually

_CLIENTS = 4
_PAUSE_SECONDS = 0.15  # leaves a small machine the CPU to start a replica
_MARGIN = 20  # pods before the disruption, and after it


class Traffic:
    """A context manager that creates pods throughout its block, and on until it has made `at_least`.

    The pods are stored but never scheduled, and each is deleted at once.
    """

    def __init__(self, api, namespace, at_least=0):
        self._api, self._at_least = api, at_least
        self._pod = objects.pod(namespace=namespace, schedulingGates=[{"name": "example.com/never"}])
        self._stop = threading.Event()
        self.injected, self.uninjected, self.refused = [], [], []

    def __enter__(self):
        self._pool = ThreadPoolExecutor(_CLIENTS)
        self._clients = [self._pool.submit(self._keep_creating) for _ in range(_CLIENTS)]
        self._wait_for(_MARGIN)
        return self

    def __exit__(self, failure, *_):
        if not failure:
            self._wait_for(max(self.created + _MARGIN, self._at_least))
        self._finish()

    def __str__(self):
        return f"{self.created} pods created, {len(self.refused)} refused, {len(self.uninjected)} uninjected"

    @property
    def created(self):
        return len(self.injected) + len(self.uninjected)

    def _wait_for(self, count):
        try:
            eventually(lambda: self.created >= count, 120)
        except BaseException as error:
            error.add_note(f"{self}. The last refusal: {self.refused[-1:]}")
            self._finish()
            raise

    def _finish(self):
        self._stop.set()
        self._pool.shutdown()
        for client in self._clients:
            client.result()

    def _keep_creating(self):
        while not self._stop.wait(_PAUSE_SECONDS):
            try:
                pod = self._api.create(self._pod)
            except ApiError as error:
                self.refused.append(error.message)
                continue
            name = pod["metadata"]["name"]
            (self.injected if "SSL_CERT_FILE" in objects.env(pod) else self.uninjected).append(name)
            self._api.delete("Pod", name, pod["metadata"]["namespace"])
