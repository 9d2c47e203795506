"""One container's mounts."""

from collections.abc import Container as Holds
from typing import NamedTuple

from webhook.inject.injection import Injection
from webhook.inject.patch.operations import Draft, Note
from webhook.inject.patch.plan import Naming, Plan, PlannedMount
from webhook.inject.patch.record import mark
from webhook.inject.patch.volumes import Volumes
from webhook.inject.paths import canonical
from webhook.inject.pod import Container, VolumeMount
from webhook.resources.text import quote


class Mounted(NamedTuple):
    wanted: list[Naming]
    blocked: list[Injection]  # their mounts were left out
    earlier: list[VolumeMount]  # ours, from an earlier pass


def patch_mounts(
    draft: Draft, path: str, container: Container, plan: Plan, volumes: Volumes, recorded: Holds[str]
) -> Mounted:
    existing = container.volume_mounts or ()
    ours: dict[int, VolumeMount] = {}
    nearby: dict[int, VolumeMount] = {}  # the user's, at or under a path of ours
    for index, mount in enumerate(existing):
        if mount.name.startswith(volumes.prefix) or (recorded and mark(mount) in recorded):
            ours[index] = mount
        elif canonical(mount.mount_path, plan.windows).startswith(plan.paths):
            nearby[index] = mount

    result = Mounted([], [], list(ours.values()))
    drop: list[int] = []
    for injection, mounts in plan.mounts:
        if nearby:
            mounts, obstacles = _survey(mounts, nearby, volumes, plan.windows)
            draft.notes += [_note(container, injection, nearby[index]) for index in obstacles]
            if obstacles and injection.on_conflict == "Keep":
                result.blocked.append(injection)
                continue
            drop += obstacles
            nearby = {index: mount for index, mount in nearby.items() if index not in obstacles}
        result.wanted.extend(map(volumes.claim, mounts))

    missing = [naming.mount for naming in result.wanted]
    for index, mount in ours.items():
        if mount in missing:
            missing.remove(mount)
        else:
            drop.append(index)
    draft.edit(f"{path}/volumeMounts", existing, drop, missing)
    return result


def _survey(
    mounts: tuple[PlannedMount, ...], nearby: dict[int, VolumeMount], volumes: Volumes, windows: bool
) -> tuple[tuple[PlannedMount, ...], set[int]]:
    """Which of our mounts the container still needs, and which of its own are in their way."""
    needed, obstacles = [], set[int]()
    for ours in mounts:
        in_the_way = {index: mount for index, mount in nearby.items() if _is_in_the_way(mount, ours, windows)}
        if not any(_stands_in(mount, ours, volumes, windows) for mount in in_the_way.values()):
            needed.append(ours)
            obstacles.update(in_the_way)
    return tuple(needed), obstacles


def _is_in_the_way(theirs: VolumeMount, ours: PlannedMount, windows: bool) -> bool:
    path = canonical(theirs.mount_path, windows)
    if path == ours.path:
        return True
    # A directory can be mounted inside ours, but a file cannot: the runtime fails to create it in a read-only mount.
    return path.startswith(ours.path) and (path in ours.files or bool(theirs.sub_path or theirs.sub_path_expr))


def _stands_in(theirs: VolumeMount, ours: PlannedMount, volumes: Volumes, windows: bool) -> bool:
    is_whole = not theirs.sub_path and not theirs.sub_path_expr
    return is_whole and canonical(theirs.mount_path, windows) == ours.path and volumes.stands_in(theirs.name, ours)


def _note(container: Container, injection: Injection, obstacle: VolumeMount) -> Note:
    mount = f"its mount of {quote(obstacle.name)} at {quote(obstacle.mount_path)}"
    if injection.on_conflict == "Replace":
        return Note(container.name, injection.origin, f"replaces {mount}")
    text = f"is not mounted: the container keeps {mount}" + injection.advice(
        "Use another mountPath, or onConflict: Replace"
    )
    return Note(container.name, injection.origin, text, is_warning=True)
