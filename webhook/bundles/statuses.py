"""Gives bundles from files the status that the controller would, as far as the files can tell."""

from dataclasses import replace

from webhook.bundles.builder import Builder
from webhook.resources.core import DataObject
from webhook.resources.kinds import Key, Resource, merged_spec
from webhook.resources.status import BundleStatus, Condition, NotReady, Reason
from webhook.state.state import DataReader, ObjectRef, State


class _DeclaredData(DataReader):
    def __init__(self, state: State) -> None:
        self._state = state

    async def read(self, reader: Key, ref: ObjectRef) -> DataObject | None:
        return self._state.declared_data.get(ref)


async def build_statuses(state: State, sources: DataReader | None = None) -> None:
    """Without `sources`, it reads only those that the files define."""
    builder = Builder(state, sources or _DeclaredData(state))
    for resource in filter(merged_spec, state.catalog):
        if resource.key in state.declared:
            build, status = await builder.build(resource), BundleStatus()
            if build.contents:
                status = BundleStatus(built=True, digest=build.contents.digest)
            # A source that no file defines may well be in the cluster.
            elif build.problem and (
                sources or build.problem.reason is not Reason.SOURCE_MISSING or _lacks_a_key(state, resource)
            ):
                status = _failed(build.problem, resource.generation)
            state.catalog.put(replace(resource, status=status))


def _lacks_a_key(state: State, resource: Resource) -> bool:
    spec = merged_spec(resource)
    for source in spec.sources if spec else ():
        if reference := source.secret or source.config_map:
            found = state.declared_data.get((source.kind, state.home_of(resource), reference.name))
            if found and reference.key not in found.contents(source.kind):
                return True
    return False


def _failed(problem: NotReady, generation: int) -> BundleStatus:
    ready = Condition(
        type="Ready", status="False", reason=problem.reason, message=str(problem), observed_generation=generation
    )
    return BundleStatus(built=False, conditions=(ready,))
