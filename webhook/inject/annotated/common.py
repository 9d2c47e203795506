"""What the three clouds' annotations have in common."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import asdict

from webhook.inject.annotations import Annotations
from webhook.inject.candidates import Candidate, Level, PodContext
from webhook.inject.injection import Injection, LeftOut, Needs
from webhook.inject.pod import Pod, Traits
from webhook.inject.refusal import Cause, Refusal
from webhook.resources.clouds import AZURE_AUDIENCE, AzureCloud
from webhook.resources.common import ConflictPolicy
from webhook.resources.kinds import Origin
from webhook.resources.text import quote

CLOUDS = ("azure", "aws", "gcp")


@dataclass(frozen=True, eq=False)
class CloudAnnotations:
    """Whose annotations to honour, and the defaults that their webhooks take as flags."""

    clouds: frozenset[str] = frozenset()
    aws_default_region: str | None = None
    aws_sts_regional_endpoint: bool = False
    azure_tenant_id: str | None = None
    azure_cloud: AzureCloud = "Public"
    azure_audience: str = AZURE_AUDIENCE


@dataclass(frozen=True, eq=False, kw_only=True)
class _Annotated(Candidate):
    read: Callable[[Traits], Needs | LeftOut]
    on_conflict: ConflictPolicy

    def describe(self, context: PodContext) -> Injection | LeftOut:
        if isinstance(needs := self.read(context.traits), LeftOut):
            return needs
        return Injection(**asdict(needs), origin=self.origin, type=self.type, on_conflict=self.on_conflict)


def annotated(
    cloud: str,
    asked: Annotations,
    skipped: Iterable[str],
    read: Callable[[Traits], Needs | LeftOut],
    on_conflict: ConflictPolicy = "Keep",
) -> Candidate:
    return _Annotated(
        origin=Origin.of_annotations(asked.account.name, cloud),
        type=cloud,
        level=Level.CLOUD_ANNOTATIONS,
        withheld_from=frozenset(filter(None, skipped)),
        read=read,
        on_conflict=on_conflict,
    )


def has_container(pod: Pod, name: str) -> bool:
    return any(container.name == name for container in pod.spec.all_containers)


def whole_number(text: str) -> int | None:
    """As Go reads one, which is stricter than int()."""
    return int(text) if re.fullmatch("[-+]?[0-9]{1,18}", text) else None


def bad_annotation(asked: Annotations, key: str, value: str, expected: str) -> Refusal:
    account = asked.account
    holder = f"ServiceAccount {quote(account.name)}" if account.annotations.get(key) == value else "Pod"
    return Refusal(Cause.BAD_ANNOTATION, f"{holder} annotation {key} must be {expected}, not {quote(value)}.")
