"""Fast rotation. kubelet rewrites a mounted ConfigMap a minute or so late, or at once if the pod changes."""

import asyncio
import logging
from datetime import UTC, datetime
from typing import NamedTuple

from webhook.controllers.queue import WorkQueue
from webhook.inject.patch.record import read_record
from webhook.kube.apis import PODS
from webhook.kube.client import Client
from webhook.kube.errors import ApiError
from webhook.resources import names
from webhook.resources.core import Object

log = logging.getLogger(__name__)

# kubelet must have seen the new ConfigMap by the time that it sees the pod change.
_HEAD_START_SECONDS = 0.3
_MAY_BE_RUNNING = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class _Copy(NamedTuple):
    namespace: str
    origin: str


class Refresher:
    def __init__(self, client: Client, pods_per_second: float) -> None:
        self._client, self._pause = client, 1 / pods_per_second
        self.queue = WorkQueue("refresh", self._refresh, workers=1)  # one, so that the pause limits the rate

    def rewritten(self, namespace: str, origin: str) -> None:
        asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, self.queue.add, _Copy(namespace, origin))

    async def _refresh(self, copy: _Copy) -> None:
        users = [
            pod.metadata.name
            async for pod in self._client.items(PODS.path(copy.namespace), Object, fieldSelector=_MAY_BE_RUNNING)
            if (record := read_record(pod.metadata.annotations or {})) and copy.origin in record.got
        ]
        patch = {"metadata": {"annotations": {names.REFRESHED: datetime.now(UTC).isoformat(timespec="milliseconds")}}}
        for name in users:
            try:
                await self._client.patch(PODS.path(copy.namespace, name), patch)
            except ApiError as error:
                # Such a pod merely waits for kubelet, which is no reason to touch all the others again.
                if error.status != 404:
                    log.warning(
                        "cannot refresh a pod", extra={"namespace": copy.namespace, "pod": name, "error": error}
                    )
                await asyncio.sleep(error.retry_after)
            await asyncio.sleep(self._pause)
