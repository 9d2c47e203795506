"""The chart and the image that users upgrade from, made from git's history."""

from pathlib import Path

from tests.harness.images import build_webhook_image
from tests.harness.processes import run
from tests.harness.programs import PROJECT, MissingProgram, build_once, system_program

VERSION, COMMIT = "0.1.0", "6cb199a6041ef9c2c22d325a23f111f969b7d4de"
IMAGE = f"localhost/identity-webhook:{VERSION}"


def is_in_history() -> bool:
    return run([*_git(), "cat-file", "-e", f"{COMMIT}^{{commit}}"], check=False).returncode == 0


def build() -> tuple[Path, Path]:
    """Its chart, and an archive of its image. The first call needs the network."""
    if not is_in_history():
        raise MissingProgram(
            f"This clone lacks the commit {COMMIT}, which is version {VERSION}. If it is shallow: git fetch --unshallow"
        )
    directory = build_once(f"release-{COMMIT[:12]}", _build)
    return directory / "manifests/chart", directory / "image.tar"


def _build(directory: Path) -> None:
    run([*_git(), "archive", f"--output={directory}/source.tar", COMMIT])
    run(["tar", "--extract", f"--file={directory}/source.tar", f"--directory={directory}"])
    build_webhook_image(directory, IMAGE, directory / "image.tar")


def _git() -> list[object]:
    return [system_program("git", "git"), "-C", PROJECT]
