"""The view of a cluster, and of how the webhook is installed there, as far as the caller's own credentials reach."""

import re
from dataclasses import dataclass

from webhook.admission import Admission
from webhook.inject.annotated import CloudAnnotations
from webhook.inject.patch.record import read_record
from webhook.inject.pod import Pod
from webhook.inspection.view import View
from webhook.kube import apis
from webhook.kube.client import Client
from webhook.kube.errors import ApiError, unless_forbidden
from webhook.resources import names
from webhook.resources.core import Json
from webhook.resources.fields import DNS_LABEL
from webhook.resources.kinds import Origin
from webhook.resources.text import InputError, quote
from webhook.runtime.clock import CheckedClock, Clock
from webhook.runtime.writer import Writer
from webhook.state.cluster import Snapshot
from webhook.workloads.missed import MissFinder
from webhook.workloads.registration import Webhook, read_webhooks
from webhook.workloads.restart import Preflight


@dataclass(frozen=True)
class Installation:
    """How the webhook is installed, as its registration and its Deployment tell."""

    webhooks: list[Webhook] | None  # None: the caller may not read them
    webhook_namespace: str
    deployment: Json | None
    may_read_deployment: bool

    @classmethod
    async def read(cls, client: Client) -> "Installation":
        webhooks, deployment, may_read_deployment = await read_webhooks(client), None, False
        services = [webhook.client_config.service for webhook in webhooks or ()]
        webhook_namespace = next((service.namespace for service in services if service), names.PRODUCT)
        with unless_forbidden():
            deployment = await client.find(apis.WORKLOADS["Deployment"].path(webhook_namespace, names.PRODUCT), Json)
            may_read_deployment = True
        return cls(webhooks, webhook_namespace, deployment, may_read_deployment)

    @property
    def arguments(self) -> list[str]:
        """Of the installed server."""
        containers = self.deployment["spec"]["template"]["spec"]["containers"] if self.deployment else [{}]
        return list(containers[0].get("args", ()))


_HIDDEN_CLUSTER_KINDS = "you may not list ClusterCABundles and ClusterIdentities"


class ClusterView(View):
    """A View that can ask the API server. It loads each namespace when it is first needed."""

    state: Snapshot

    def __init__(
        self, client: Client, installation: Installation, namespace: str | None, clouds: CloudAnnotations | None
    ) -> None:
        state = Snapshot(client, installation.webhook_namespace)
        admission = Admission(state, clouds or CloudAnnotations())
        super().__init__(state, admission, namespace or client.namespace, installation.webhooks)
        self.client, self.installation = client, installation
        self.knows_clouds = clouds is not None
        self.has_restarts = "--restarts" in installation.arguments if installation.deployment else None
        self.preflight = Preflight(state, admission, Writer(client, state.features), CheckedClock(Clock(), client))
        self.miss_finder = MissFinder(client, admission)
        self._prepared: set[str] = set()

    async def load_cluster_kinds(self) -> str | None:
        """Says why, if it cannot: a tenant usually may not list them."""
        try:
            await self.state.load_cluster()
        except ApiError as error:
            if error.status != 403:
                raise
            self.sees_cluster_kinds = False
        return None if self.sees_cluster_kinds else _HIDDEN_CLUSTER_KINDS

    def cannot_judge(self, pod: Pod) -> str | None:
        record = read_record(pod.annotations)
        origins = [Origin.parse(each) for each in record.got] if record else []
        if not self.sees_cluster_kinds and (not record or any(each.is_cluster_kind for each in origins)):
            return _HIDDEN_CLUSTER_KINDS
        if not self.knows_clouds and any(each.is_annotations for each in origins):
            return "you may not read the webhook's Deployment for its flags, so pass --cloud-annotations"
        return None

    async def prepare(self, namespace: str) -> None:
        """With "", every namespace."""
        if namespace and not re.fullmatch(DNS_LABEL, namespace):
            raise InputError(f"{quote(namespace)} is not a namespace's name.")
        if self._prepared.isdisjoint({namespace, ""}):
            self._prepared.add(namespace)
            await self.state.load_namespace(namespace)
            if self.state.features.has_issuer:
                await self._load_services(namespace)

    async def _load_services(self, namespace: str) -> None:
        with unless_forbidden():
            await self.state.load_services(namespace)
            return
        self.sees_services = False
