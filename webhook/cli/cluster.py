"""A cluster as a command's source of facts, read with the caller's own credentials."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from webhook.admission import Admission
from webhook.cli.installation import Installation
from webhook.cli.output import warn
from webhook.cli.sources import Source
from webhook.inject.annotated import CloudAnnotations
from webhook.kube.client import Client, connect
from webhook.kube.errors import ApiError
from webhook.state.snapshot import Snapshot


class ClusterSource(Source):
    state: Snapshot

    def __init__(
        self, client: Client, installation: Installation, namespace: str | None, clouds: CloudAnnotations | None
    ) -> None:
        state = Snapshot(client, installation.home)
        admission = Admission(state, clouds or installation.clouds)
        super().__init__(state, admission, namespace or client.namespace, installation.webhooks)
        self.client, self.installation = client, installation
        self._prepared: set[str] = set()

    async def prepare(self, namespace: str) -> None:
        """With "", every namespace."""
        if self._prepared.isdisjoint({namespace, ""}):
            self._prepared.add(namespace)
            await self.state.load_namespace(namespace)


@asynccontextmanager
async def open_cluster(
    kubeconfig: Path | None,
    context: str | None,
    namespace: str | None,
    clouds: CloudAnnotations | None,
    partial_view: bool = False,
) -> AsyncIterator[ClusterSource]:
    """With `partial_view`, a tenant who may not list the cluster kinds gets a warning rather than an error."""
    async with connect(kubeconfig, context) as client:
        source = ClusterSource(client, await Installation.read(client), namespace, clouds)
        try:
            await source.state.load_cluster()
        except ApiError as error:
            if error.status != 403 or not partial_view:
                raise
            warn("You may not list ClusterCABundles and ClusterIdentities, so this answer leaves them out.")
        yield source
