"""Finds the workload that a person wrote, from a pod's owner."""

from webhook.kube.apis import WORKLOADS
from webhook.kube.client import Client
from webhook.resources.core import Object, Owner

_MADE_BY_ANOTHER = {"ReplicaSet": "apps/v1", "Job": "batch/v1"}


async def top_owner(client: Client, namespace: str, owner: Owner) -> Owner:
    """A ReplicaSet's Deployment, a Job's CronJob, or else the owner itself."""
    if _MADE_BY_ANOTHER.get(owner.kind) != owner.api_version or not owner.name:
        return owner
    found = await client.find(WORKLOADS[owner.kind].path(namespace, owner.name), Object)
    return (found and found.metadata.controller) or owner
