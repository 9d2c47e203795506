"""What the checks find."""

from collections.abc import AsyncIterator

from msgspec import Struct

from webhook.kube.errors import ApiError
from webhook.resources.kinds import Resource


class Finding(Struct, frozen=True):
    check: str
    subject: str
    problem: str
    fix: str
    command: str | None = None  # to paste


class Skipped(Struct, frozen=True):
    check: str
    why: str


Results = AsyncIterator[Finding | Skipped]


class Report(Struct):
    findings: list[Finding] = []
    skipped: list[Skipped] = []

    async def run(self, check: str, results: Results) -> None:
        """A check that the caller may not make is reported as such, and never passes in silence."""
        found: list[Finding | Skipped] = []
        try:
            async for result in results:
                found.append(result)
        except ApiError as error:
            if error.status != 403:
                raise
            found.append(Skipped(check, str(error)))
        self.findings += [each for each in dict.fromkeys(found) if isinstance(each, Finding)]
        self.skipped += [each for each in dict.fromkeys(found) if isinstance(each, Skipped)]


def subject_of(resource: Resource) -> str:
    kind, namespace, name = resource.key
    return f"{kind.name} {namespace}/{name}" if namespace else f"{kind.name} {name}"
