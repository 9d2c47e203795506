"""Health, readiness and metrics, over plain HTTP."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from webhook import metrics
from webhook.resources.kinds import KINDS
from webhook.resources.status import BundleStatus
from webhook.state.catalog import Catalog


@asynccontextmanager
async def monitoring(
    host: str | None, port: int, catalog: Catalog, waiting_for: Callable[[], str]
) -> AsyncIterator[None]:
    """`waiting_for` says why this replica should get no requests, or nothing."""

    async def respond(request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz":
                reason = waiting_for()
                return web.Response(status=503 if reason else 200, text=f"{reason or 'ok'}\n")
            case "/metrics":
                return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
        return web.Response(status=404, text="The routes are /healthz, /readyz and /metrics.\n")

    metrics.RESOURCES_NOT_READY.samples = lambda: _not_ready(catalog)
    metrics.BUNDLE_EXPIRY.samples = lambda: _expiries(catalog)
    runner = web.ServerRunner(web.Server(respond, access_log=None, keepalive_timeout=120), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield
    finally:
        await runner.cleanup()


def _not_ready(catalog: Catalog) -> metrics.Samples:
    counts = Counter(
        each.key.kind.name for each in catalog if each.status.ready and each.status.ready.status == "False"
    )
    return [((kind,), counts[kind]) for kind in KINDS]


def _expiries(catalog: Catalog) -> metrics.Samples:
    for resource in catalog:
        if isinstance(resource.status, BundleStatus) and resource.status.earliest_expiry:
            kind, namespace, name = resource.key
            yield (kind.name, namespace, name), datetime.fromisoformat(resource.status.earliest_expiry).timestamp()
