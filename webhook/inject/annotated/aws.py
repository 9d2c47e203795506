"""The annotations of the EKS pod identity webhook. It never refuses a pod: a bad value falls back."""

import csv
from dataclasses import replace

from msgspec import structs

from webhook.inject.annotated.common import CloudAnnotations, annotated, whole_number
from webhook.inject.candidates import Candidate
from webhook.inject.injection import Injection, Setting, text_variables
from webhook.inject.types import aws
from webhook.inject.wishes import Wishes
from webhook.resources.clouds import AWS
from webhook.resources.fields import LONGEST_TOKEN_LIFE, SHORTEST_TOKEN_LIFE

_PREFIX = "eks.amazonaws.com/"
OPT_OUT_LABEL = f"{_PREFIX}skip-pod-identity-webhook"
POD_IDENTITY_LABEL = f"{_PREFIX}pod-identity"

# A container that has either one gets neither.
_ROLE_VARIABLES = frozenset({"AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"})
_GO_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
# SDKs prefer web identity, so adding it would silently change who the pod is.
_LEFT_TO_POD_IDENTITY = Injection(
    warnings=[f"{_PREFIX}role-arn is ignored: this pod uses EKS Pod Identity, which only the EKS webhook provides."]
)


def candidate(wishes: Wishes, settings: CloudAnnotations, uses_pod_identity: bool) -> Candidate | None:
    if not wishes.account.annotations.get(f"{_PREFIX}role-arn"):
        return None
    injection = _LEFT_TO_POD_IDENTITY if uses_pod_identity else _read(wishes, settings)
    return annotated("aws", wishes, _skipped(wishes), lambda _: injection)


def _read(wishes: Wishes, settings: CloudAnnotations) -> Injection:
    on_account = wishes.account.annotations
    role = AWS(role_arn=on_account[f"{_PREFIX}role-arn"], region=settings.aws_default_region)
    lives = (
        whole_number(holder.get(f"{_PREFIX}token-expiration", "")) for holder in (wishes.pod_annotations, on_account)
    )
    life = next((life for life in lives if life is not None), role.expiration_seconds)
    role = structs.replace(
        role,
        audience=on_account.get(f"{_PREFIX}audience", role.audience),
        expiration_seconds=min(max(life, SHORTEST_TOKEN_LIFE), LONGEST_TOKEN_LIFE),
    )
    injection = aws.describe(role, Setting(""))
    regional = _GO_BOOLEANS.get(
        on_account.get(f"{_PREFIX}sts-regional-endpoints", ""), settings.aws_sts_regional_endpoint
    )
    grouped = [replace(v, yields_to=_ROLE_VARIABLES) if v.name in _ROLE_VARIABLES else v for v in injection.env]
    return replace(
        injection, env=[*text_variables(AWS_STS_REGIONAL_ENDPOINTS="regional" if regional else None), *grouped]
    )


def _skipped(wishes: Wishes) -> list[str]:
    """One CSV record, not trimmed."""
    try:
        return next(
            csv.reader(wishes.pod_annotations.get(f"{_PREFIX}skip-containers", "").splitlines(), strict=True), []
        )
    except csv.Error:
        return []
