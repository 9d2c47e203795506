"""The pods in a manifest."""

from collections.abc import Sequence
from dataclasses import dataclass

import jsonpatch
import msgspec

from webhook.cli.output import warn
from webhook.cli.sources import Source
from webhook.inject.patch.operations import Operation
from webhook.inject.pod import Pod
from webhook.resources.core import Json
from webhook.resources.text import InputError
from webhook.resources.workloads import metadata_field, near_miss, objects_in, pod_template, title
from webhook.state.files import adopt_context, convert


@dataclass(frozen=True)
class Workload:
    """A Pod, or an object with a pod's template."""

    document: Json
    template: Json  # a part of the document, or the whole
    pod: Pod
    namespace: str

    @classmethod
    def of(cls, document: Json, default_namespace: str) -> "Workload | None":
        if (template := pod_template(document)) is None:
            return None
        return cls(
            document, template, convert(template, Pod), metadata_field(document, "namespace") or default_namespace
        )

    def __str__(self) -> str:
        return title(self.document)


async def find_workloads(documents: list[Json], name: str, source: Source) -> list[Workload]:
    """The manifest's own Namespaces and ServiceAccounts count, since they will exist by the time that its pods do."""
    workloads: list[Workload] = []
    problems = []
    for document in objects_in(documents):
        try:
            if "kind" not in document or "apiVersion" not in document:
                raise InputError("apiVersion and kind are required.")
            if meant := near_miss(document):
                warn(f"{name}: {title(document)} is left alone. Did you mean a {meant}?")
            adopt_context(source.state, document, source.namespace)
            workloads += filter(None, [Workload.of(document, source.namespace)])
        except InputError as error:
            problems.append(f"{name}: {title(document)}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    for workload in workloads:
        await source.prepare(workload.namespace)
    return workloads


def patched(template: Json, operations: Sequence[Operation]) -> Json:
    result: Json = jsonpatch.apply_patch(template, msgspec.json.decode(msgspec.json.encode(operations)))
    return result
