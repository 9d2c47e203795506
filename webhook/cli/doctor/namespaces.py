"""Checks of the opt-in label, and of the whole path that it switches on."""

from webhook.cli.cluster import ClusterSource
from webhook.cli.doctor.installation import read_logs
from webhook.cli.doctor.report import Finding, Results, Skipped
from webhook.cli.opt_in import label_mistake, looks_like_opt_in, opt_in
from webhook.inject.patch.record import Record
from webhook.kube import apis
from webhook.kube.errors import ApiError
from webhook.resources import names
from webhook.resources.core import Json, Metadata, Namespace, Object
from webhook.resources.text import quote

# The webhook replaces or removes a stale record, so this shows that its patch arrived even where nothing applies.
_STALE_RECORD = Record({"doctor": ""}).encode()


async def check_labels(source: ClusterSource, only: str) -> Results:
    for metadata in await _namespaces(source, only):
        namespace = Namespace.of(metadata)
        mistake = label_mistake(namespace)
        if (
            not mistake
            and names.INJECT not in namespace.labels
            and any(map(looks_like_opt_in, metadata.annotations or {}))
        ):
            mistake = f"{names.INJECT} is an annotation here, but must be a label"
        if mistake:
            fix = f"kubectl label --overwrite namespace {namespace.name} {names.INJECT}={names.ENABLED}"
            yield Finding("opt-in", f"Namespace {namespace.name}", f"Its pods get nothing: {mistake}.", fix)


async def check_dry_run(source: ClusterSource, only: str) -> Results:
    """One pod for each route."""
    namespaces = [Namespace.of(metadata) for metadata in reversed(await _namespaces(source, only))]
    by_mode = {
        opt_in(each, None, source.webhooks or None).mode: each.name for each in namespaces if not each.terminating
    }
    by_mode.pop("off", None)
    if not by_mode:
        yield Skipped("dry-run", f"No namespace is labelled {names.INJECT}={names.ENABLED} yet.")
    fix = (
        f"Mend what is reported above. If that is nothing, check that the API server can reach us: {read_logs(source)}"
    )
    for namespace in by_mode.values():
        subject = f"Namespace {namespace}"
        try:
            pod = await source.client.create(apis.PODS.path(namespace), _probe(), Object, dryRun="All")
        except ApiError as error:
            if f".{names.GROUP}" in str(error):  # the API server names the webhook that failed
                yield Finding("dry-run", subject, f"A dry-run pod was refused: {error}", fix)
            else:
                yield Skipped("dry-run", f"Something else refused a pod in {quote(namespace)}: {error}")
            continue
        if (pod.metadata.annotations or {}).get(names.INJECTED) == _STALE_RECORD:
            yield Finding("dry-run", subject, "A dry-run pod was admitted without the webhook's patch.", fix)


async def _namespaces(source: ClusterSource, only: str) -> list[Metadata]:
    if only:
        return [(await source.client.get(apis.NAMESPACES.path(name=only), Object)).metadata]
    return [each.metadata async for each in source.client.items(apis.NAMESPACES.path(), Object)]


def _probe() -> Json:
    """Passes Pod Security restricted, and a quota that demands limits."""
    container = {
        "name": "probe",
        "image": "probe",
        "resources": {"limits": {"cpu": "10m", "memory": "16Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "metadata": {"generateName": f"{names.PRODUCT}-doctor-", "annotations": {names.INJECTED: _STALE_RECORD}},
        "spec": {
            "containers": [container],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }
