"""Checks of what the chart installs, and of the leader."""

from datetime import UTC, datetime, timedelta

from webhook.cli.cluster import ClusterSource
from webhook.cli.doctor.report import Finding, Results, Skipped
from webhook.kube import apis
from webhook.resources import names
from webhook.resources.core import Json, Metadata, Namespace
from webhook.resources.kinds import KINDS

REINSTALL = "Install again: helm upgrade --install, or kubectl apply -f manifests/install.yaml."
REGISTRATION = f"MutatingWebhookConfiguration {names.PRODUCT}"

_LEASE_AGE = timedelta(minutes=1)  # with room for the caller's clock


def read_logs(source: ClusterSource) -> str:
    return f"kubectl -n {source.state.home} logs deploy/{names.PRODUCT}"


async def check_definitions(source: ClusterSource) -> Results:
    """By discovery, which anyone may read, and which lists only what is being served."""
    served = await source.client.find(f"/apis/{names.API_VERSION}", Json) or {}
    plurals = {resource["name"] for resource in served.get("resources", ())}
    for kind in KINDS.values():
        if kind.plural not in plurals:
            problem = "The API server does not serve it, so the webhook cannot become ready."
            yield Finding("crds", f"CustomResourceDefinition {kind.plural}.{names.GROUP}", problem, REINSTALL)


async def check_registration(source: ClusterSource) -> Results:
    if source.webhooks is None:
        yield Skipped("registration", f"You may not read {REGISTRATION}.")
        return
    webhooks = [webhook for webhook in source.webhooks if webhook.sees_new_pods]
    if not webhooks:
        yield Finding(
            "registration", REGISTRATION, "It is missing or has no rule for pods, so none is injected.", REINSTALL
        )
        return
    for value in (names.ENABLED, names.BEST_EFFORT):
        for name in (source.state.home, "kube-system"):
            labels = Namespace.of(Metadata(name, labels={names.INJECT: value})).labels
            if any(each.failure_policy == "Fail" and each.namespace_selector.matches(labels) for each in webhooks):
                problem = f"It can block pods in {name}, so the cluster might not recover from an outage."
                yield Finding("registration", REGISTRATION, problem, REINSTALL)


async def check_leader(source: ClusterSource) -> Results:
    lease = await source.client.find(apis.LEASES.path(source.state.home, names.PRODUCT), Json) or {}
    spec = lease.get("spec", {})
    renewed = spec.get("holderIdentity") and spec.get("renewTime")
    if not renewed or datetime.now(UTC) - datetime.fromisoformat(renewed) > _LEASE_AGE:
        problem = "No replica leads, so bundles, Secrets and statuses are not kept up to date."
        yield Finding(
            "controller", f"Lease {source.state.home}/{names.PRODUCT}", problem, f"See why: {read_logs(source)}"
        )
