"""Questions that take more than one request: what this cluster can do, and which workload a pod belongs to."""

from datetime import UTC, datetime, timedelta

from webhook.kube.apis import LEASES, TRUST_BUNDLES, WORKLOADS, Api
from webhook.kube.reader import Reader
from webhook.resources import names
from webhook.resources.core import Json, Object, Owner
from webhook.resources.fields import is_object_name


async def pod_certificate_api(client: Reader) -> Api | None:
    """Without it, the server accepts a podCertificate volume and silently empties it.

    v1beta1 comes first for as long as it is served, since v1 drops the field in which a kubelet of 1.35 sends its key.
    """
    group = await client.find("/apis/certificates.k8s.io", Json) or {}
    versions = [each["groupVersion"] for each in group.get("versions", ())]
    for version in sorted(versions, key=lambda each: not each.endswith("/v1beta1")):
        if await _serves(client, api := Api(f"/apis/{version}", "podcertificaterequests")):
            return api
    return None


async def trust_bundle_api(client: Reader) -> Api | None:
    """Without it, the server accepts a clusterTrustBundle volume and silently empties it."""
    for api in TRUST_BUNDLES:
        if await _serves(client, api):
            return api
    return None


async def _serves(client: Reader, api: Api) -> bool:
    served = await client.find(api.root, Json) or {}
    return any(resource["name"] == api.plural for resource in served.get("resources", ()))


_MADE_BY_ANOTHER = {"ReplicaSet": "apps/v1", "Job": "batch/v1"}


async def top_owner(client: Reader, namespace: str, owner: Owner) -> Owner:
    """A ReplicaSet's Deployment, a Job's CronJob, or else the owner itself."""
    if _MADE_BY_ANOTHER.get(owner.kind) != owner.api_version or not is_object_name(owner.name):
        return owner
    found = await client.find(WORKLOADS[owner.kind].path(namespace, owner.name), Object)
    return (found and found.metadata.controller) or owner


_LEASE_AGE = timedelta(minutes=1)  # with room for the caller's clock


async def has_leader(client: Reader, webhook_namespace: str) -> bool:
    spec = (await client.find(LEASES.path(webhook_namespace, names.PRODUCT), Json) or {}).get("spec", {})
    renewed = spec.get("holderIdentity") and spec.get("renewTime")
    return bool(renewed) and datetime.now(UTC) - datetime.fromisoformat(renewed) <= _LEASE_AGE
