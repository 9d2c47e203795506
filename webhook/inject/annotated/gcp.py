"""The annotations of the GCP workload identity federation webhook."""

import re
from dataclasses import replace

from msgspec import structs

from webhook.inject.annotated.common import annotated, bad_annotation, whole_number
from webhook.inject.candidates import Candidate
from webhook.inject.injection import Injection, Setting
from webhook.inject.pod import Traits
from webhook.inject.refusal import Cause, Refusal
from webhook.inject.types import gcp
from webhook.inject.wishes import Wishes
from webhook.resources.clouds import GCP, GCP_PROVIDER
from webhook.resources.fields import LONGEST_TOKEN_LIFE

_PREFIX = "cloud.google.com/"
_PROVIDER = f"{_PREFIX}workload-identity-provider"
_EMAIL = f"{_PREFIX}service-account-email"
_EXPIRATION = f"{_PREFIX}token-expiration"
_MODE = f"{_PREFIX}injection-mode"
_SHORTEST_TOKEN_LIFE = 3600

_NO_GCLOUD = (
    "GCP is set up as in direct mode, with no gcloud-setup container: SDKs work, but gcloud is not logged in."
    f' Annotate the ServiceAccount with {_MODE}: "direct" to accept that.'
)


def candidate(wishes: Wishes) -> Candidate | None:
    if wishes.account.annotations.keys().isdisjoint((_PROVIDER, _EMAIL)):
        return None
    skipped = [name.strip() for name in wishes.pod_annotations.get(f"{_PREFIX}skip-containers", "").split(",")]
    return annotated("gcp", wishes, [*skipped, "gcloud-setup"], lambda traits: _read(wishes, traits))


def _read(wishes: Wishes, traits: Traits) -> Injection:
    mode = wishes.account.annotations.get(_MODE, "gcloud")
    if mode.lower() not in ("gcloud", "direct"):
        raise bad_annotation(_MODE, mode, "direct or gcloud")
    injection = gcp.describe(_federation(wishes), Setting(""), traits.windows, f"{_PREFIX}external-credentials-json")
    return replace(
        injection,
        # That webhook overwrites the credential's variable and mounts, and keeps the container's other variables.
        on_conflict="Replace",
        env=[v if v.name == gcp.CREDENTIALS else replace(v, on_conflict="Keep") for v in injection.env],
        warnings=[_NO_GCLOUD] if mode.lower() == "gcloud" else [],
    )


def _federation(wishes: Wishes) -> GCP:
    on_account = wishes.account.annotations
    if _PROVIDER not in on_account or _EMAIL not in on_account:
        raise Refusal(
            Cause.BAD_ANNOTATION,
            f"A ServiceAccount needs both {_PROVIDER} and {_EMAIL}. For no impersonation, use an Identity.",
        )
    if not re.fullmatch(GCP_PROVIDER, on_account[_PROVIDER]):
        raise bad_annotation(_PROVIDER, on_account[_PROVIDER], f"like {GCP_PROVIDER.replace('[^/ ]+', 'X')}")
    defaults = GCP(workload_identity_provider=on_account[_PROVIDER], service_account_email=on_account[_EMAIL])
    text = wishes.pod_annotations.get(_EXPIRATION, on_account.get(_EXPIRATION, str(defaults.expiration_seconds)))
    if (life := whole_number(text)) is None:
        raise bad_annotation(_EXPIRATION, text, "a number of seconds")
    return structs.replace(
        defaults,
        audience=on_account.get(f"{_PREFIX}audience", defaults.audience),
        expiration_seconds=min(max(life, _SHORTEST_TOKEN_LIFE), LONGEST_TOKEN_LIFE),
    )
