"""A control plane has no kubelet, and a rollout waits for one's word."""

import threading
from contextlib import contextmanager, suppress

from tests.harness.api import ApiError

READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


@contextmanager
def pods_become_ready(cluster, *namespaces):
    done = threading.Event()

    def report():
        pending = {"fieldSelector": "status.phase=Pending"}
        while not done.wait(0.1):
            for each in cluster.api.request("GET", "/api/v1/pods", params=pending)["items"]:
                name, namespace = each["metadata"]["name"], each["metadata"]["namespace"]
                if namespace in namespaces:
                    with suppress(ApiError):
                        cluster.api.patch("Pod", name, namespace, READY, subresource="status")

    thread = threading.Thread(target=report)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
