"""Copies a ClusterIdentity's Secret to the namespaces that may use it, and publishes Azure Service Operator's."""

from collections.abc import Mapping
from functools import partial

from webhook.controllers.observer import Place
from webhook.controllers.publisher import Outcome, Product
from webhook.controllers.reconciler import Reconciler
from webhook.resources.clouds import Azure
from webhook.resources.identity import IdentitySpec
from webhook.resources.kinds import IDENTITIES, Resource
from webhook.resources.status import IdentityStatus, NotReady, Reason
from webhook.resources.text import count, quote
from webhook.state.building import read_keys

_AUTH_MODES = {"WorkloadIdentity": b"workloadidentity", "UserAssigned": b"podidentity"}
_NO_POD_CERTIFICATES = "This cluster lacks the PodCertificateRequest API, so pods would get an empty volume."


class Credentials(Reconciler):
    name, family, makes = "credentials", IDENTITIES, "Secret"

    async def reconcile(self, resource: Resource) -> None:
        spec = resource.spec
        assert isinstance(spec, IdentitySpec)
        copy = resource.generated_name if spec.needed_secret and not resource.key.namespace else None
        published = spec.azure and spec.azure.aso_secret_name
        targets = [name for name in (copy, published) if name]
        namespaces = self._namespaces(resource) if targets else []

        problem, outcomes = None, {}
        try:
            if targets:
                outcomes = await self._publish(resource, spec, copy, namespaces)
        except NotReady as error:
            problem = error  # the copies that exist stay as they are
        holders, stuck = await self._prune(
            resource, {Place("Secret", ns, name) for ns in namespaces for name in targets}
        )

        if spec.needs_pod_certificates and not self.state.has_pod_certificates:
            problem = NotReady(Reason.API_MISSING, _NO_POD_CERTIFICATES)
        refused = stuck | {ns: refusal for outcome in outcomes.values() for ns, refusal in outcome.refused.items()}
        synced = set(namespaces).intersection(*(outcome.synced for outcome in outcomes.values())) if outcomes else set()
        holders = holders.union(*(outcome.synced for outcome in outcomes.values()))
        unserved = None
        if copy and problem:
            unserved = {namespace: str(problem.reason) for namespace in namespaces if namespace not in holders}
        elif copy:
            unserved = outcomes[copy].unserved
        status = IdentityStatus(
            built=(bool(holders) or not problem) if copy else None,
            namespaces=f"{len(synced)}/{len(namespaces)}" if targets else None,
            unserved_namespaces=unserved or None,
            secret_namespaces=tuple(sorted(holders)) or None,
        )
        fine = (
            (Reason.SYNCED, f"In sync in {count(len(synced), 'namespace')}.")
            if targets
            else (Reason.VALID, "It is valid.")
        )
        refusal = self.summarize(resource, refused)
        await self.report(resource, status, problem or refusal or fine)
        for outcome in outcomes.values():
            if outcome.error:
                raise outcome.error

    def _namespaces(self, resource: Resource) -> list[str]:
        """The operator needs no injection, so an Identity's own namespace gets its Secret without opting in."""
        own = self.state.namespaces.get(resource.key.namespace)
        return ([] if own.terminating else [own.name]) if own else self.served_namespaces(resource)

    async def _publish(
        self, resource: Resource, spec: IdentitySpec, copy: str | None, namespaces: list[str]
    ) -> dict[str, Outcome]:
        values = await self._read_secret(resource, spec)
        files = {copy: values} if copy else {}
        if spec.azure and spec.azure.aso_secret_name:
            files[spec.azure.aso_secret_name] = _for_service_operator(spec.azure, values)
        return {
            name: await self.publisher.publish(resource, Product.exactly("Secret", name, data), namespaces)
            for name, data in files.items()
        }

    async def _read_secret(self, resource: Resource, spec: IdentitySpec) -> dict[str, bytes]:
        if not spec.needed_secret:
            return {}
        name, keys = spec.needed_secret
        values = await read_keys(
            partial(self.observer.read, resource.key), "Secret", self.state.home_of(resource), name, keys
        )
        password = spec.azure and spec.azure.secret and spec.azure.secret.password_key
        if empty := sorted(key for key, value in values.items() if not value and key != password):
            raise NotReady(Reason.SOURCE_INVALID, f"Key {quote(empty[0])} of Secret {quote(name)} is empty.")
        return values

    async def _prune(self, resource: Resource, keep: set[Place]) -> tuple[set[str], dict[str, NotReady]]:
        """Returns the namespaces that hold a Secret of ours, and those where one should go but cannot.

        We may not list Secrets across the cluster, so the status remembers where to look.
        """
        last = self.last_status(resource)
        assert isinstance(last, IdentityStatus)
        unseen: dict[str, NotReady] = {}
        for namespace in last.secret_namespaces or ():
            known = self.state.namespaces.get(namespace)
            try:
                if known and not known.terminating:
                    await self.observer.follow(resource.key, Place("Secret", namespace, ""))
            except NotReady as denied:
                unseen[namespace] = denied
        refused = await self.publisher.prune(resource.key, "Secret", keep)
        holders = {place.namespace for place, _ in self.observer.made_for(resource.key, "Secret") if place in keep}
        stuck = {
            ns: NotReady(Reason.WRITE_REFUSED, f"Its Secret in namespace {quote(ns)} cannot be deleted.")
            for ns in refused
        }
        return holders | unseen.keys() | refused, unseen | stuck


def _for_service_operator(azure: Azure, values: Mapping[str, bytes]) -> dict[str, bytes]:
    """The operator chooses how to log in by which keys are present, so there must be no others."""
    ids = {"SUBSCRIPTION": azure.subscription_id, "TENANT": azure.tenant_id, "CLIENT": azure.client_id}
    data = {f"AZURE_{name}_ID": (value or "").encode() for name, value in ids.items()}
    data |= {role: values[key] for role, key in azure.keys_by_role.items()}
    return data | ({"AUTH_MODE": _AUTH_MODES[azure.type]} if azure.type in _AUTH_MODES else {})
