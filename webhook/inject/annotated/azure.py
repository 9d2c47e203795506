"""The label and annotations of the Azure Workload Identity webhook."""

from collections.abc import Iterator

from msgspec.structs import replace

from webhook.inject.annotated.common import (
    CloudAnnotations,
    annotated,
    bad_annotation,
    has_container,
    whole_number,
)
from webhook.inject.annotations import Annotations
from webhook.inject.cache import cached
from webhook.inject.candidates import Candidate
from webhook.inject.injection import Needs, SharedFields
from webhook.inject.pod import Pod
from webhook.inject.refusal import Cause, Refusal
from webhook.inject.types import azure
from webhook.resources.clouds import Azure
from webhook.resources.text import quote

_PREFIX = "azure.workload.identity/"
_OPT_IN_LABEL = f"{_PREFIX}use"
_PROXY = f"{_PREFIX}inject-proxy-sidecar"
_EXPIRATION = f"{_PREFIX}service-account-token-expiration"
_TOKEN_LIVES = range(3600, 86400 + 1)


def candidate(pod: Pod, asked: Annotations, settings: CloudAnnotations) -> Candidate | None:
    if pod.labels.get(_OPT_IN_LABEL) != "true":
        return None
    lacks_proxy = _PROXY in asked.on_pod and not has_container(pod, "azwi-proxy")
    return _candidate(asked, settings, lacks_proxy)


@cached
def _candidate(asked: Annotations, settings: CloudAnnotations, lacks_proxy: bool) -> Candidate:
    skipped = [name.strip() for name in asked.on_pod.get(f"{_PREFIX}skip-containers", "").split(";")]
    return annotated("azure", asked, skipped, lambda _: _read(asked, settings, lacks_proxy))


def _read(asked: Annotations, settings: CloudAnnotations, lacks_proxy: bool) -> Needs:
    if lacks_proxy:
        # Without the proxy, the program's calls to the metadata service would get it the node's identity.
        raise Refusal(
            Cause.BAD_ANNOTATION,
            f"Pod annotation {_PROXY} asks for Azure's proxy sidecar, which only Azure's webhook adds."
            " Move the program to an SDK with workload identity, and remove the annotation.",
        )
    on_account = asked.account.annotations
    identity = Azure(
        type="WorkloadIdentity",
        client_id=on_account.get(f"{_PREFIX}client-id"),
        tenant_id=on_account.get(f"{_PREFIX}tenant-id", settings.azure_tenant_id),
        cloud=settings.azure_cloud,
        audience=settings.azure_audience,
    )
    needs = azure.describe(identity, SharedFields(), _token_life(asked))
    return replace(needs, warnings=list(_warnings(asked, identity)))


def _token_life(asked: Annotations) -> int:
    text = asked.on_pod.get(_EXPIRATION) or asked.account.annotations.get(_EXPIRATION)
    if not text:
        return azure.DEFAULT_TOKEN_LIFE
    life = whole_number(text)
    if life is None or life not in _TOKEN_LIVES:
        raise bad_annotation(asked, _EXPIRATION, text, f"from {_TOKEN_LIVES[0]} to {_TOKEN_LIVES[-1]} seconds")
    return life


def _warnings(asked: Annotations, identity: Azure) -> Iterator[str]:
    if identity.tenant_id is None:
        yield f"AZURE_TENANT_ID is not set: set {_PREFIX}tenant-id on the ServiceAccount, or --azure-tenant-id."
    for key, value in asked.on_pod.items():
        if key.startswith(f"{_PREFIX}use-") and value.lower() == "true":
            yield f"Pod annotation {quote(key)} is ignored: only Azure's webhook offers a custom token endpoint."
