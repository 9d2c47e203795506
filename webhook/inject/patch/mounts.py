"""One container's mounts."""

from collections.abc import Container as Holds
from collections.abc import Sequence

from msgspec import Struct

from webhook.inject.injection import Injection
from webhook.inject.patch.operations import Draft, Note, keep_matching
from webhook.inject.patch.plan import Plan, PlannedMount
from webhook.inject.patch.record import mark
from webhook.inject.patch.volumes import Volumes
from webhook.inject.pod import Container, VolumeMount
from webhook.inject.refusal import Cause, Refusal
from webhook.resources.names import OUR_PREFIX
from webhook.resources.text import quote


class Mounted(Struct, gc=False):
    marks: str  # of the mounts that are ours now
    blocked: list[Injection]  # their mounts were left out
    earlier: dict[int, VolumeMount]  # ours, from an earlier pass
    stale: Sequence[int] = ()  # those of them that go


def patch_mounts(
    draft: Draft, path: str, container: Container, plan: Plan, volumes: Volumes, recorded: Holds[str]
) -> Mounted:
    if container.volume_devices:
        _check_devices(container, plan)
    existing = container.volume_mounts or ()
    result = Mounted("", [], {})
    nearby: dict[int, VolumeMount] = {}  # the user's, at or under a path of ours
    prefixes, canonical, our_paths = volumes.prefixes, plan.canonical, plan.paths
    for index, mount in enumerate(existing):
        if mount.name.startswith(prefixes) or (recorded and mark(mount) in recorded):
            result.earlier[index] = mount
        elif canonical(mount.mount_path).startswith(our_paths):
            nearby[index] = mount

    drop: list[int] = []
    missing: list[VolumeMount] = []
    for injection, mounts in plan.mounts:
        if nearby:
            mounts, obstacles = _survey(mounts, nearby, volumes, plan)
            draft.notes += [_note(container, injection, obstacle) for obstacle in obstacles.values()]
            if obstacles and injection.on_conflict == "Keep":
                result.blocked.append(injection)
                continue
            for index in obstacles:
                drop.append(index)
                del nearby[index]
        for planned in mounts:
            naming = volumes.claim(planned)
            missing.append(naming.mount)
            result.marks += f" {naming.mount_mark}"
    if result.earlier:
        result.stale = keep_matching(result.earlier, missing)
        drop += result.stale
    draft.edit(f"{path}/volumeMounts", existing, drop, missing)
    return result


def _check_devices(container: Container, plan: Plan) -> None:
    """We never remove a block device, and cannot work around one."""
    for device in container.volume_devices or ():
        if device.name.startswith(OUR_PREFIX) or plan.canonical(device.device_path).startswith(plan.paths):
            message = (
                f"Block device {quote(device.name)} of container {quote(container.name)} has a name or path of ours."
            )
            raise Refusal(Cause.PATH_CLASH, message)


def _survey(
    mounts: tuple[PlannedMount, ...], nearby: dict[int, VolumeMount], volumes: Volumes, plan: Plan
) -> tuple[tuple[PlannedMount, ...], dict[int, VolumeMount]]:
    """Which of our mounts the container still needs, and which of its own are in their way."""
    needed, obstacles = [], {}
    for ours in mounts:
        in_the_way = {index: mount for index, mount in nearby.items() if _is_in_the_way(mount, ours, volumes, plan)}
        if not any(_stands_in(mount, ours, volumes, plan) for mount in in_the_way.values()):
            needed.append(ours)
            obstacles.update(in_the_way)
    return tuple(needed), obstacles


def _is_in_the_way(theirs: VolumeMount, ours: PlannedMount, volumes: Volumes, plan: Plan) -> bool:
    path = plan.canonical(theirs.mount_path)
    if path == ours.path:
        return True
    # A directory can be mounted inside ours, but a file cannot: the runtime fails to create it in a read-only mount.
    return path.startswith(ours.path) and (
        path in ours.files or bool(theirs.sub_path or theirs.sub_path_expr) or volumes.is_a_file(theirs.name)
    )


def _stands_in(theirs: VolumeMount, ours: PlannedMount, volumes: Volumes, plan: Plan) -> bool:
    is_whole = not theirs.sub_path and not theirs.sub_path_expr
    return is_whole and plan.canonical(theirs.mount_path) == ours.path and volumes.stands_in(theirs.name, ours)


def _note(container: Container, injection: Injection, obstacle: VolumeMount) -> Note:
    mount = f"its mount of {quote(obstacle.name)} at {quote(obstacle.mount_path)}"
    if injection.on_conflict == "Replace":
        return Note(container.name, injection.origin, f"replaces {mount}")
    text = f"is not mounted: the container keeps {mount}" + injection.advice(
        "Use another mountPath, or onConflict: Replace"
    )
    return Note(container.name, injection.origin, text, is_warning=True)
