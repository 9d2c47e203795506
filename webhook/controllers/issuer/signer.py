"""Answers the PodCertificateRequests that name our signer."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

from msgspec import Struct, field

from webhook import metrics
from webhook.controllers.events import Events
from webhook.controllers.issuer.ca import CAController
from webhook.controllers.issuer.signatures import log_signature
from webhook.controllers.issuer.signed import SignedPods
from webhook.inject.patch.record import read_record
from webhook.issuer.requests import Denial, NotYet, PodCertificateRequest, certificate_for, issued_status, terms_for
from webhook.issuer.workload import allowed_in
from webhook.kube.apis import PODS, Api
from webhook.kube.reader import Reader
from webhook.kube.watch import Name, Watch
from webhook.resources import names
from webhook.resources.core import Json, Metadata, Namespace, Object, Owner, ServiceAccount
from webhook.resources.identity import Issued
from webhook.resources.kinds import CLUSTER_IDENTITY, Key, Resource
from webhook.resources.parse import Stored
from webhook.runtime.clock import ClockSkew
from webhook.runtime.controller import Controller
from webhook.runtime.manager import Manager
from webhook.workloads.running import UNFINISHED, resources_in

log = logging.getLogger(__name__)

_MOST_KEPT = 32  # a tenant can make each about 256 KiB
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10
_ISSUED = metrics.ISSUED.labels("PodCertificate")


class _Spec(Struct, gc=False):
    subdomain: str | None = None


class _Pod(Object):
    spec: _Spec = field(default_factory=_Spec)

    @property
    def cluster_identities(self) -> set[Key]:
        record = read_record(self.metadata.annotations or {})
        got = resources_in(record.got if record else {}, self.metadata.namespace)
        return {key for key, _ in got if key.kind is CLUSTER_IDENTITY}


class _Pending(Watch[PodCertificateRequest]):
    """kubelet tries the mount within 0.3 s, so the newest few are kept to save a read. The others are read again."""

    def __init__(self, client: Reader, api: Api, found: Callable[[Name], None], signed: SignedPods) -> None:
        super().__init__(client, api.path(), PodCertificateRequest, fieldSelector=f"spec.signerName={names.SIGNER}")
        self.api, self._found, self._signed = api, found, signed
        self._newest: dict[Name, PodCertificateRequest] = {}

    async def run(self) -> NoReturn:
        await self._signed.is_loaded.wait()
        await super().run()

    def put(self, item: PodCertificateRequest) -> None:
        self._signed.note(item)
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


class PodCertificateSigner(Controller[Name]):
    """Signs or denies each pending request. Both are final, so a passing fault leaves it pending."""

    name = "signer"

    def __init__(self, manager: Manager, ca: CAController, signed: SignedPods, events: Events) -> None:
        super().__init__(manager)
        self._ca, self._tasks, self._signed, self._events = ca, manager.tasks, signed, events
        self._watching: tuple[_Pending, asyncio.Task[NoReturn]] | None = None
        self.state.changes.features.subscribe(self._watch)
        self._watch(None)

    def _watch(self, _: None) -> None:
        """Starts over in the version of the API that the cluster serves now."""
        if self._watching:
            self._watching[1].cancel()
        api = self.state.features.pod_certificate_api
        pending = _Pending(self.state.client, api, self.queue.add, self._signed) if api else None
        self._watching = (pending, self._tasks.create_task(pending.run())) if pending else None

    def lane_of(self, name: Name) -> str:
        return name[0]

    async def reconcile(self, name: Name) -> float | None:
        if self._watching is None:
            return None
        path, request = self._watching[0].api.path(*name), await self._watching[0].current(name)
        if request is None or not request.is_pending:
            return None
        try:
            status = await self._decide(request)
        except (NotYet, ClockSkew):
            return self._pause_for(request)
        await self.writer.patch(f"{path}/status", {"metadata": {"uid": request.metadata.uid}, "status": status})
        if "certificateChain" in status:
            _ISSUED.inc()
        return None

    def _pause_for(self, request: PodCertificateRequest) -> float:
        """The pause grows with the request's age, since a new one most likely waits only for a cache to catch up."""
        now = self.clock.now()
        age = now - (request.metadata.creation_timestamp or now)
        return min(max(age.total_seconds() / 2, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    async def _decide(self, request: PodCertificateRequest) -> Json:
        state, namespace, account = self.state, request.metadata.namespace, request.spec.service_account_name
        pod = await self._pod_of(request)
        with suppress(Denial):  # which is final, while a cache may be behind
            got = self._got_by(pod, state.namespaces.get(namespace), state.catalog.within(""))
            return self._sign(request, pod, got, state.accounts.get((namespace, account)))
        stored = state.client.items(Api.of(CLUSTER_IDENTITY).path(), Stored)
        identities = [each.parse(CLUSTER_IDENTITY) async for each in stored]
        got = self._got_by(pod, await state.read_namespace(namespace), identities)
        try:
            return self._sign(request, pod, got, await state.read_account(namespace, account))
        except Denial as denial:
            log.info("denied a certificate", extra={"namespace": namespace, "account": account, "error": denial})
            return denial.status(self.clock.now())

    async def _pod_of(self, request: PodCertificateRequest) -> _Pod:
        """One that has gone or finished is a pod that got nothing."""
        selector = f"metadata.name={request.spec.pod_name},{UNFINISHED}"  # we may list pods, but not get one
        pods = self.state.client.items(PODS.path(request.metadata.namespace), _Pod, fieldSelector=selector)
        found = [each async for each in pods if each.metadata.uid == request.spec.pod_uid]
        return found[0] if found else _Pod(Metadata())

    def _got_by(self, pod: _Pod, namespace: Namespace | None, identities: Iterable[Resource]) -> list[Issued]:
        """Its record may be forged, but names only what the pod could have asked for by an annotation."""
        got = pod.cluster_identities
        named = (each for each in identities if each.key in got)
        return allowed_in(namespace, named, self._ca.settings) if namespace else []

    def _sign(
        self, request: PodCertificateRequest, pod: _Pod, got: list[Issued], account: ServiceAccount | None
    ) -> Json:
        namespace, authority, now = request.metadata.namespace, self._ca.authority, self.clock.readings().agreed()
        terms = terms_for(request, got) or (self._signed.terms_for(pod.metadata) if pod.cluster_identities else None)
        services = self.state.services.of_pod(namespace, pod.metadata.labels or {}, pod.spec.subdomain)
        certificate, warnings = certificate_for(request, terms, account, services, authority, self._ca.settings, now)
        assert authority
        log_signature(certificate, authority, namespace=namespace, pod=request.spec.pod_name)
        if warnings:
            owner = pod.metadata.controller or Owner("v1", "Pod", request.spec.pod_name, request.spec.pod_uid)
            self._events.tell(namespace, owner, "NamesLeftOut", " ".join(warnings))
        return issued_status(certificate, authority, now, has_identity=bool(got))
