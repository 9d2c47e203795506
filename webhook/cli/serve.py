"""`serve`: puts the server, the caches and the controllers together, and takes them down in order."""

import asyncio
import gc
import logging
import signal
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from webhook import __version__, logs
from webhook.admission import Admission
from webhook.cli import options
from webhook.cli.sources import load_files
from webhook.controllers.events import Events
from webhook.controllers.leader import lead
from webhook.controllers.serving_certificate import ServingCertificate
from webhook.inject.annotated import CloudAnnotations
from webhook.kube.client import connect
from webhook.pki.serving import issue
from webhook.resources import names
from webhook.server.handler import Handler
from webhook.server.https import AdmissionServer
from webhook.server.monitoring import monitoring
from webhook.server.tls import ServingTLS
from webhook.state.cluster import ClusterState
from webhook.state.state import State

log = logging.getLogger(__name__)


def serve(
    host: Annotated[str | None, typer.Option(metavar="H", help="The address to listen on. Default: all.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For admission, over HTTPS.")] = 8443,
    metrics_port: Annotated[int, typer.Option(min=1, max=65535, help="For /healthz, /readyz and /metrics.")] = 8080,
    cert_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Holds tls.crt and tls.key. Default: issue our own.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="NS", help=f"Our own. Default: the pod's, or {names.PRODUCT}.")
    ] = None,
    config: options.Config = None,
    cloud_annotations: options.Clouds = None,
    aws_default_region: options.AwsRegion = None,
    aws_sts_regional_endpoint: options.AwsRegional = False,
    azure_tenant_id: options.AzureTenant = None,
    azure_cloud: options.AzureEnvironment = "Public",
    fast_rotation: Annotated[bool, typer.Option("--fast-rotation", help="Touch pods whose bundle changed.")] = False,
    fast_rotation_rate: Annotated[float, typer.Option(min=0.01, help="Pods to touch in a second.")] = 20,
    certificate_overlap: Annotated[
        float, typer.Option(min=1, help="Seconds between the steps of renewing our own certificate.")
    ] = 300,
    shutdown_delay: Annotated[float, typer.Option(min=0, help="Seconds to go on serving after SIGTERM.")] = 3,
    log_level: Annotated[Literal["debug", "info", "warning"], typer.Option(help="debug shows every pod.")] = "info",
) -> None:
    """Run the webhook and its controllers."""
    import uvloop  # not on Windows, where the other commands must still load

    clouds = options.cloud_settings(
        cloud_annotations, aws_default_region, aws_sts_regional_endpoint, azure_tenant_id, azure_cloud
    )
    logs.configure(log_level)
    service = _Service(
        host=host,
        port=port,
        metrics_port=metrics_port,
        cert_dir=cert_dir,
        clouds=clouds or CloudAnnotations(),
        refresh_rate=fast_rotation_rate if fast_rotation else None,
        certificate_overlap=certificate_overlap,
        shutdown_delay=shutdown_delay,
    )
    uvloop.run(
        service.with_files(config, namespace) if config else service.with_cluster(kubeconfig, context, namespace)
    )


@dataclass(kw_only=True)
class _Service:
    host: str | None
    port: int
    metrics_port: int
    cert_dir: Path | None
    clouds: CloudAnnotations
    refresh_rate: float | None
    certificate_overlap: float
    shutdown_delay: float
    waiting_for: str = "starting"

    async def with_files(self, config: list[Path], namespace: str | None) -> None:
        await self._run(await load_files(config, "default", namespace), None)

    async def with_cluster(self, kubeconfig: Path | None, context: str | None, namespace: str | None) -> None:
        async with connect(kubeconfig, context) as client:
            home = namespace or (client.namespace if client.in_cluster else names.PRODUCT)
            await self._run(ClusterState(client, home), Events(client))

    async def _run(self, state: State, events: Events | None) -> None:
        stop = asyncio.Queue[signal.Signals]()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.put_nowait, number)
        server = AdmissionServer(Handler(Admission(state, self.clouds), events.report if events else None))
        async with (
            monitoring(self.host, self.metrics_port, state.catalog, lambda: self.waiting_for),
            asyncio.TaskGroup() as tasks,
        ):
            working = tasks.create_task(self._work(state, events, server))
            received = await stop.get()
            was_ready, self.waiting_for = not self.waiting_for, "shutting down"
            log.info("shutting down", extra={"signal": received.name})
            if was_ready:
                server.drain()
                # The API server sends us requests until it hears that we are unready. A second signal ends the wait.
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.get(), self.shutdown_delay if received is signal.SIGTERM else 0)
                await server.stop()
            working.cancel()

    async def _work(self, state: State, events: Events | None, server: AdmissionServer) -> None:
        tls = ServingTLS()
        async with asyncio.TaskGroup() as tasks:
            if self.cert_dir:
                tls.use_directory(self.cert_dir)
                tasks.create_task(tls.follow_directory(self.cert_dir))
            elif isinstance(state, ClusterState):
                tasks.create_task(ServingCertificate(state.client, state.home, self.certificate_overlap, tls.use).run())
            else:
                tls.use(issue(state.home, datetime.now(UTC))[1])
            if isinstance(state, ClusterState):
                self.waiting_for = "filling the caches"
                await state.watch(tasks)
            self.waiting_for = "waiting for the serving certificate"
            await tls.loaded.wait()
            # What exists by now lives for ever, and a collection that walked it would stall an admission.
            gc.collect()
            gc.freeze()
            await server.start(self.host, self.port, tls.context)
            self.waiting_for = ""
            log.info("ready", extra={"version": __version__, "port": self.port})
            if events and isinstance(state, ClusterState):
                tasks.create_task(events.run())
                tasks.create_task(lead(state, self.refresh_rate))
