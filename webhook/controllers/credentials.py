"""Copies a ClusterIdentity's Secret to the namespaces that may use it, and publishes Azure Service Operator's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from webhook.controllers.observer import Place
from webhook.controllers.publisher import Outcome, Product
from webhook.controllers.reconciler import Reconciler
from webhook.kube.errors import ApiError
from webhook.resources.clouds import Azure
from webhook.resources.identity import IdentitySpec
from webhook.resources.kinds import IDENTITIES, Resource
from webhook.resources.status import IdentityStatus, NotReady, Reason
from webhook.resources.text import count, quote
from webhook.state.building import read_keys

_AUTH_MODES = {"WorkloadIdentity": b"workloadidentity", "UserAssigned": b"podidentity"}
_NO_POD_CERTIFICATES = "This cluster lacks the PodCertificateRequest API, so pods would get an empty volume."


@dataclass
class _Secrets:
    """The Secrets that one identity should have, and what became of them."""

    copy: str | None  # the name of the one that pods use
    for_operator: str | None
    namespaces: list[str]
    needed_keys: frozenset[str]
    copied_keys: frozenset[str]  # those that every copy holds

    source_problem: NotReady | None = None
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by the Secret's name
    present: set[Place] = field(default_factory=set)  # up to date or not
    out_of_reach: dict[str, NotReady] = field(default_factory=dict)  # by namespace: one that we cannot see or delete

    @property
    def names(self) -> list[str]:
        return [name for name in (self.copy, self.for_operator) if name]

    @property
    def synced(self) -> set[str]:
        by_name = [outcome.synced for outcome in self.outcomes.values()]
        return set.intersection(*by_name) if by_name else set()

    @property
    def refused(self) -> dict[str, NotReady]:
        return self.out_of_reach | {ns: why for each in self.outcomes.values() for ns, why in each.refused.items()}

    @property
    def error(self) -> ApiError | None:
        return next((outcome.error for outcome in self.outcomes.values() if outcome.error), None)


class Credentials(Reconciler):
    name, family, makes = "credentials", IDENTITIES, "Secret"

    async def reconcile(self, resource: Resource) -> None:
        spec = resource.spec
        assert isinstance(spec, IdentitySpec)
        secrets = await self._wanted(resource, spec)
        try:
            await self._publish(resource, spec, secrets)
        except NotReady as problem:
            secrets.source_problem = problem  # the Secrets that exist stay as they are
        pruned = await self._prune(resource, secrets)
        await self.report(resource, _status(secrets), self._verdict(resource, spec, secrets))
        if secrets.error:
            raise secrets.error
        pruned.raise_error()

    async def _wanted(self, resource: Resource, spec: IdentitySpec) -> _Secrets:
        copy = resource.generated_name if spec.needed_secret and not resource.key.namespace else None
        for_operator = spec.azure.aso_secret_name if spec.azure else None
        namespaces = await self._namespaces(resource) if copy or for_operator else []
        keys = spec.needed_secret[1] if copy and spec.needed_secret else frozenset()
        copied = self._last(resource).copied_keys
        return _Secrets(copy, for_operator, namespaces, keys, keys if copied is None else frozenset(copied))

    def _last(self, resource: Resource) -> IdentityStatus:
        last = self.last_status(resource)
        assert isinstance(last, IdentityStatus)
        return last

    async def _namespaces(self, resource: Resource) -> list[str]:
        """The operator needs no injection, so an Identity's own namespace gets its Secret without opting in."""
        if own := self.state.namespaces.get(resource.key.namespace):
            return [] if own.terminating else [own.name]
        # No pod is injected in our own namespace, where we may create a Secret but not update or delete one.
        return [name for name in await self.served_namespaces(resource) if name != self.state.home]

    async def _publish(self, resource: Resource, spec: IdentitySpec, secrets: _Secrets) -> None:
        if not secrets.names:
            return  # pods mount an Identity's own Secret without our reading it
        values = await self._read_source(resource, spec)
        for name in secrets.names:
            data = _for_operator(spec.azure, values) if spec.azure and name == secrets.for_operator else values
            product = Product.exactly("Secret", name, data)
            outcome = secrets.outcomes[name] = await self.publisher.publish(resource, product, secrets.namespaces)
            secrets.present |= {Place("Secret", namespace, name) for namespace in outcome.synced}
            if name == secrets.copy:
                secrets.copied_keys = (
                    secrets.needed_keys & secrets.copied_keys if outcome.behind else secrets.needed_keys
                )

    async def _read_source(self, resource: Resource, spec: IdentitySpec) -> dict[str, bytes]:
        if not spec.needed_secret:
            return {}
        name, keys = spec.needed_secret
        read = partial(self.observer.read, resource.key)
        values = await read_keys(read, "Secret", self.state.home_of(resource), name, keys)
        may_be_empty = spec.azure and spec.azure.secret and spec.azure.secret.password_key
        if empty := [key for key, value in values.items() if not value and key != may_be_empty]:
            raise NotReady(Reason.SOURCE_INVALID, f"Key {quote(min(empty))} of Secret {quote(name)} is empty.")
        return values

    async def _prune(self, resource: Resource, secrets: _Secrets) -> Outcome:
        secrets.out_of_reach = await self._revisit_holders(resource, secrets.names)
        wanted = {Place("Secret", namespace, name) for namespace in secrets.namespaces for name in secrets.names}
        pruned = await self.publisher.prune(resource.key, "Secret", wanted)
        secrets.out_of_reach |= pruned.refused
        secrets.present |= {place for place in wanted if self.publisher.has_copy(resource, place)}
        return pruned

    async def _revisit_holders(self, resource: Resource, names: list[str]) -> dict[str, NotReady]:
        """We may not list Secrets across the cluster, so the status says where to look. Returns where we cannot."""
        denied = {}
        for namespace in filter(self._is_active, self._last(resource).secret_namespaces or ()):
            try:
                # By name, to hear of a deletion even while the source is broken. Any name starts the watch.
                for name in names or [""]:
                    await self.observer.follow(resource.key, Place("Secret", namespace, name))
            except NotReady as problem:
                denied[namespace] = problem
        return denied

    def _is_active(self, name: str) -> bool:
        namespace = self.state.namespaces.get(name)
        return namespace is not None and not namespace.terminating

    def _verdict(self, resource: Resource, spec: IdentitySpec, secrets: _Secrets) -> NotReady | tuple[Reason, str]:
        refusal = self.summarize(resource, secrets.refused, secrets.error)  # first: it schedules the next try
        if spec.needs_pod_certificates and not self.state.has_pod_certificates:
            return NotReady(Reason.API_MISSING, _NO_POD_CERTIFICATES)
        if problem := secrets.source_problem or refusal:
            return problem
        if secrets.names:
            return Reason.SYNCED, f"In sync in {count(len(secrets.synced), 'namespace')}."
        return Reason.VALID, "It is valid."


def _status(secrets: _Secrets) -> IdentityStatus:
    built, unserved = _use_to_pods(secrets)
    holders = {place.namespace for place in secrets.present} | secrets.out_of_reach.keys()
    return IdentityStatus(
        built=built,
        namespaces=f"{len(secrets.synced)}/{len(secrets.namespaces)}" if secrets.names else None,
        unserved_namespaces=unserved or None,
        secret_namespaces=tuple(sorted(holders)) or None,
        copied_keys=tuple(sorted(secrets.copied_keys)) if secrets.copy and secrets.present else None,
    )


def _use_to_pods(secrets: _Secrets) -> tuple[bool | None, dict[str, str]]:
    """Whether there is a copy to hand out, and where pods would wait in vain. The operator's Secret is not theirs."""
    if not secrets.copy:
        return None, {}
    # kubelet would not start a pod that asks an older copy for a key that it lacks.
    older_will_do = secrets.needed_keys <= secrets.copied_keys
    if not secrets.source_problem:
        outcome = secrets.outcomes[secrets.copy]
        return True, outcome.unserved | dict.fromkeys(() if older_will_do else outcome.behind, Reason.WRITE_REFUSED)
    if not older_will_do:
        return False, {}
    served = {place.namespace for place in secrets.present if place.name == secrets.copy}
    return bool(served), {ns: secrets.source_problem.reason for ns in secrets.namespaces if ns not in served}


def _for_operator(azure: Azure, values: Mapping[str, bytes]) -> dict[str, bytes]:
    """The operator chooses how to log in by which keys are present, so there must be no others."""
    ids = {"SUBSCRIPTION": azure.subscription_id, "TENANT": azure.tenant_id, "CLIENT": azure.client_id}
    data = {f"AZURE_{name}_ID": (value or "").encode() for name, value in ids.items()}
    data |= {role: values[key] for role, key in azure.keys_by_role.items()}
    return data | ({"AUTH_MODE": _AUTH_MODES[azure.type]} if azure.type in _AUTH_MODES else {})
