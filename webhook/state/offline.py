"""Gives bundles from files the status that the controller would, as far as the files can tell."""

from dataclasses import replace
from datetime import UTC, datetime

from webhook.resources.kinds import merged_spec
from webhook.resources.status import BundleStatus, Condition, NotReady, Reason
from webhook.state.building import Builder
from webhook.state.state import State


async def build_statuses(state: State) -> None:
    builder = Builder(state, datetime.now(UTC))
    for resource in filter(merged_spec, state.catalog):
        build = await builder.build(resource)
        if build.contents:
            state.catalog.put(replace(resource, status=BundleStatus(built=True, digest=build.contents.digest)))
        # A source that no file defines may well be in the cluster.
        elif build.problem and build.problem.reason is not Reason.SOURCE_MISSING:
            state.catalog.put(replace(resource, status=_failed(build.problem, resource.generation)))


def _failed(problem: NotReady, generation: int) -> BundleStatus:
    ready = Condition(
        type="Ready", status="False", reason=problem.reason, message=str(problem), observed_generation=generation
    )
    return BundleStatus(built=False, conditions=(ready,))
