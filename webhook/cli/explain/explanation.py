"""Admission's own decision, laid out. Nothing here decides anything."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct

from webhook.cli.drift import drift
from webhook.cli.explain.changes import Change, changes
from webhook.cli.manifest import Workload, patched
from webhook.cli.opt_in import OptIn, opt_in
from webhook.cli.sources import Source
from webhook.inject.decision import Decision, decide
from webhook.inject.patch.operations import Operation
from webhook.inject.refusal import Refusal
from webhook.inject.selection import Contest
from webhook.resources.core import Metadata, Namespace
from webhook.resources.kinds import Resource


class Reason(Struct):
    candidate: str
    type: str
    applies: bool
    why: str
    conflicts: list[str] = []


class Explanation(Struct, rename="camel", kw_only=True):
    subject: str
    namespace: str
    service_account: str
    opt_in: OptIn
    refusal: str | None = None
    state: str | None = None  # of a pod that exists
    containers: dict[str, list[Reason]] = {}
    not_selected: list[Reason] = []
    warnings: Sequence[str] = ()
    changes: list[Change] = []
    patch: Sequence[Operation] = ()


async def explain_workload(workload: Workload, source: Source, is_live: bool) -> Explanation:
    pod = workload.pod
    namespace = await source.state.read_namespace(workload.namespace) or Namespace.of(Metadata(workload.namespace))
    explanation = Explanation(
        subject=str(workload),
        namespace=namespace.name,
        service_account=pod.spec.account_name,
        opt_in=opt_in(namespace, pod, source.webhooks),
    )
    try:
        contest = await source.admission.gather(pod, namespace.name)
        explanation.not_selected = _not_selected(source, namespace, contest)
        decision = decide(pod, contest)
    except Refusal as refusal:
        explanation.refusal = str(refusal)
        return explanation
    explanation.containers = {name: _reasons(name, decision) for name in decision.choices}
    explanation.warnings, explanation.patch = decision.warnings, decision.operations
    before, after = workload.template, patched(workload.template, decision.operations)
    explanation.changes = changes(before, after)
    if is_live and workload.template is workload.document and explanation.opt_in.mode != "off":
        found = drift(pod, workload.document["metadata"]["creationTimestamp"], decision)
        explanation.state = f"{found.kind}: {found.detail}" if found else "up to date"
        if not explanation.changes:
            # It has everything already, so show that: the difference from the same pod with no candidates.
            explanation.changes = changes(patched(before, decide(pod, replace(contest, ranked=())).operations), after)
    return explanation


def _reasons(container: str, decision: Decision) -> list[Reason]:
    choice = decision.choices[container]
    return [
        Reason(
            candidate.origin,
            candidate.type,
            applies,
            why,
            [note.text for note in decision.notes if (note.container, note.origin) == (container, candidate.origin)],
        )
        for candidate, applies, why in choice.verdicts
    ]


def _not_selected(source: Source, namespace: Namespace, contest: Contest) -> list[Reason]:
    contenders = {candidate.origin for candidate in contest.ranked}
    visible = source.state.catalog.within(namespace.name) + source.state.catalog.within("")
    return [
        Reason(resource.origin, resource.spec.type, False, _why_not(resource, namespace))
        for resource in sorted(visible, key=lambda resource: resource.origin)
        if resource.origin not in contenders
    ]


def _why_not(resource: Resource, namespace: Namespace) -> str:
    if not resource.is_usable_in(namespace):
        return f"its namespaceSelector needs {resource.spec.namespace_selector}"
    if resource.spec.pod_selector is None:
        return f"only for pods that ask: {resource.family.annotation}: {resource.key.reference}"
    return f"its podSelector needs {resource.spec.pod_selector}"
