"""Answers the PodCertificateRequests that name our signer."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

from webhook import metrics
from webhook.controllers.issuer.ca import CAKeeper
from webhook.controllers.sync.queue import WorkQueue
from webhook.issuer.requests import Denial, NotYet, PodCertificateRequest, issued_status
from webhook.issuer.workload import allowed_in
from webhook.kube.apis import Api
from webhook.kube.client import Client
from webhook.kube.errors import ApiError
from webhook.kube.lookups import pod_certificate_api
from webhook.kube.watch import Name, Watch
from webhook.resources import names
from webhook.resources.core import Json, Namespace, ServiceAccount
from webhook.resources.kinds import CLUSTER_IDENTITY, Resource
from webhook.resources.parse import Stored
from webhook.state.cluster import ClusterState

log = logging.getLogger(__name__)

_WORKERS = 4
_MOST_KEPT = 32  # a tenant can make each about 256 KiB
_DISCOVERY_SECONDS = 30  # an upgrade of the cluster changes the API's version
_DISCOVERY_RETRY = 2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10
_ISSUED = metrics.ISSUED.labels("PodCertificate")


class _Pending(Watch[PodCertificateRequest]):
    """kubelet tries the mount within 0.3 s, so the newest few are kept to save a read. The others are read again."""

    def __init__(self, client: Client, api: Api, found: Callable[[Name], None]) -> None:
        super().__init__(client, api.path(), PodCertificateRequest, fieldSelector=f"spec.signerName={names.SIGNER}")
        self.api, self._found = api, found
        self._newest: dict[Name, PodCertificateRequest] = {}

    def put(self, item: PodCertificateRequest) -> None:
        self.remove(name := (item.metadata.namespace, item.metadata.name))
        if item.is_pending:
            self._newest[name] = item
            if len(self._newest) > _MOST_KEPT:
                self.remove(next(iter(self._newest)))
            self._found(name)

    def remove(self, name: Name) -> None:
        self._newest.pop(name, None)

    def known(self) -> Iterable[Name]:
        return self._newest

    async def current(self, name: Name) -> PodCertificateRequest | None:
        """A second try always reads it. The API server refuses a second answer, so a stale copy does no harm."""
        return self._newest.pop(name, None) or await self._client.find(self.api.path(*name), PodCertificateRequest)


class PodCertificateSigner:
    def __init__(self, state: ClusterState, ca: CAKeeper) -> None:
        self._state, self._client, self._ca = state, state.client, ca
        self._queue = WorkQueue[Name]("signer", self._answer, _WORKERS, lambda name: name[0])
        self._pending: _Pending | None = None

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._queue.run())
            watching: asyncio.Task[NoReturn] | None = None
            while True:
                if (api := await self._discover()) != (self._pending and self._pending.api):
                    self._pending = _Pending(self._client, api, self._queue.add) if api else None
                    if watching:
                        watching.cancel()
                    if self._pending:
                        watching = tasks.create_task(self._pending.run())
                await asyncio.sleep(_DISCOVERY_SECONDS)

    async def _discover(self) -> Api | None:
        while True:
            try:
                return await pod_certificate_api(self._client)
            except ApiError as error:
                log.warning("discovery failed", extra={"error": error})
                await asyncio.sleep(_DISCOVERY_RETRY)

    async def _answer(self, name: Name) -> None:
        if self._pending is None:
            return
        path, request = self._pending.api.path(*name), await self._pending.current(name)
        if request is None or not request.is_pending:
            return
        try:
            status = await self._decide(request)
        except NotYet:
            self._queue.add_after(name, _pause_for(request))
            return
        await self._client.patch(f"{path}/status", {"metadata": {"uid": request.metadata.uid}, "status": status})
        if "certificateChain" in status:
            _ISSUED.inc()

    async def _decide(self, request: PodCertificateRequest) -> Json:
        state, namespace, account = self._state, request.metadata.namespace, request.spec.service_account_name
        with suppress(Denial):  # which is final, while a cache may be behind
            cached = state.namespaces.get(namespace), state.accounts.get((namespace, account))
            return self._sign(request, *cached, state.catalog.within(""))
        live = await state.read_namespace(namespace), await state.read_account(namespace, account)
        stored = self._client.items(Api.of(CLUSTER_IDENTITY).path(), Stored)
        try:
            return self._sign(request, *live, [each.parse(CLUSTER_IDENTITY) async for each in stored])
        except Denial as denial:
            log.info("denied a certificate", extra={"namespace": namespace, "account": account, "error": denial})
            return denial.status(datetime.now(UTC))

    def _sign(
        self,
        request: PodCertificateRequest,
        namespace: Namespace | None,
        account: ServiceAccount | None,
        resources: Iterable[Resource],
    ) -> Json:
        allowed = allowed_in(namespace, resources, self._ca.settings) if namespace else []
        return issued_status(request, allowed, account, self._ca.authority, self._ca.settings, datetime.now(UTC))


def _pause_for(request: PodCertificateRequest) -> float:
    """It grows with the request's age: a new one most likely waits only for a cache to catch up."""
    now = datetime.now(UTC)
    age = now - (request.metadata.creation_timestamp or now)
    return min(max(age.total_seconds() / 2, _SHORTEST_PAUSE), _LONGEST_PAUSE)
