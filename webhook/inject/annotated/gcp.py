"""The annotations of the GCP workload identity federation webhook."""

import re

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
from webhook.inject.pod import Pod, Traits
from webhook.inject.refusal import Cause, Refusal
from webhook.inject.types import gcp
from webhook.resources.clouds import GCP, GCP_PROVIDER
from webhook.resources.fields import LONGEST_TOKEN_LIFE
from webhook.resources.text import quote

_PREFIX = "cloud.google.com/"
_PROVIDER = f"{_PREFIX}workload-identity-provider"
_EMAIL = f"{_PREFIX}service-account-email"
_EXPIRATION = f"{_PREFIX}token-expiration"
_MODE = f"{_PREFIX}injection-mode"
_SETUP_CONTAINER = "gcloud-setup"
_SHORTEST_TOKEN_LIFE = 3600

_NO_GCLOUD = (
    f"GCP is set up as in direct mode, with no {_SETUP_CONTAINER} container: SDKs work, but gcloud is not logged in."
    f' Annotate the ServiceAccount with {_MODE}: "direct" to accept that.'
)


def candidate(pod: Pod, asked: Annotations, settings: CloudAnnotations) -> Candidate | None:
    if asked.account.annotations.keys().isdisjoint((_PROVIDER, _EMAIL)):
        return None
    return _candidate(asked, has_container(pod, _SETUP_CONTAINER))


@cached
def _candidate(asked: Annotations, has_gcloud: bool) -> Candidate:
    skipped = [name.strip() for name in asked.on_pod.get(f"{_PREFIX}skip-containers", "").split(",")]
    # That webhook overwrites the credential's variable and mounts, and keeps the container's other variables.
    return annotated(
        "gcp", asked, [*skipped, _SETUP_CONTAINER], lambda traits: _read(asked, traits, has_gcloud), "Replace"
    )


def _read(asked: Annotations, traits: Traits, has_gcloud: bool) -> Needs:
    needs = gcp.describe(
        _federation(asked), SharedFields(windows=traits.windows), f"{_PREFIX}external-credentials-json"
    )
    return replace(
        needs,
        env=[v if v.name == gcp.CREDENTIALS else replace(v, on_conflict="Keep") for v in needs.env],
        warnings=[_NO_GCLOUD] if _wants_gcloud(asked) and not has_gcloud else [],
    )


def _wants_gcloud(asked: Annotations) -> bool:
    mode = asked.account.annotations.get(_MODE, "gcloud")
    if mode.lower() not in ("gcloud", "direct"):
        raise bad_annotation(asked, _MODE, mode, "direct or gcloud")
    return mode.lower() == "gcloud"


def _federation(asked: Annotations) -> GCP:
    on_account = asked.account.annotations
    provider, email = on_account.get(_PROVIDER), on_account.get(_EMAIL)
    # An empty e-mail must not turn impersonation off: the pod would be someone else.
    if provider is None or not email:
        raise Refusal(
            Cause.BAD_ANNOTATION,
            f"ServiceAccount {quote(asked.account.name)} needs both {_PROVIDER} and {_EMAIL}."
            " For no impersonation, use an Identity.",
        )
    if not re.fullmatch(GCP_PROVIDER, provider):
        raise bad_annotation(asked, _PROVIDER, provider, f"like {GCP_PROVIDER.replace('[^/ ]+', 'X')}")
    defaults = GCP(workload_identity_provider=provider, service_account_email=email)
    audience = on_account.get(f"{_PREFIX}audience", defaults.audience)
    return replace(defaults, audience=audience, expiration_seconds=_token_life(asked, defaults))


def _token_life(asked: Annotations, defaults: GCP) -> int:
    text = asked.on_pod.get(_EXPIRATION, asked.account.annotations.get(_EXPIRATION))
    if text is None:
        return defaults.expiration_seconds
    if (life := whole_number(text)) is None:
        raise bad_annotation(asked, _EXPIRATION, text, "a number of seconds")
    return min(max(life, _SHORTEST_TOKEN_LIFE), LONGEST_TOKEN_LIFE)
