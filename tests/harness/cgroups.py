"""Control groups (version 1) for the test node."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.harness.processes import run
from tests.harness.waiting import eventually

ROOT = Path("/sys/fs/cgroup")


def hierarchies() -> dict[str, str]:
    """This process's group in each version 1 hierarchy, by controllers: `cpu,cpuacct` or `name=systemd`, say."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {controllers: group for _, controllers, group in lines if controllers}


@contextmanager
def child_groups(name: str) -> Iterator[list[Path]]:
    """New groups below this process's own, so that pods stay under its limits and are easy to remove."""
    with ExitStack() as cleanup:
        groups = []
        for controllers, parent in hierarchies().items():
            group = _mount_point(controllers) / parent.lstrip("/") / name
            group.mkdir()
            cleanup.callback(_remove, group)
            groups.append(group)
            if controllers == "cpuset":  # It starts with no processors and no memory.
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (group / setting).write_text((group.parent / setting).read_text())
        yield groups


def join(groups: list[Path]) -> None:
    for group in groups:
        (group / "cgroup.procs").write_text(str(os.getpid()))


def mount_hierarchies() -> None:
    """In a new cgroup namespace, this shows the groups that were joined as the roots."""
    run(["mount", "-t", "tmpfs", "tmpfs", ROOT])
    for controllers in hierarchies():
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        _mount_point(controllers).mkdir()
        run(["mount", "-t", "cgroup", "-o", options, "cgroup", _mount_point(controllers)])


def _mount_point(controllers: str) -> Path:
    return ROOT / controllers.removeprefix("name=")


def _remove(group: Path) -> None:
    def removed() -> bool:
        for directory, _, _ in os.walk(group, topdown=False):
            with suppress(OSError):  # Busy until its last process has finished dying.
                Path(directory).rmdir()
        assert not group.exists(), f"{group} is still in use."
        return True

    eventually(removed)
