"""Container images for the test node, built with buildah and no registry. Needs root."""

import fcntl
import hashlib
import os
import re
import shutil
import ssl
import sys
from pathlib import Path

from tests.harness.processes import run
from tests.harness.programs import PROJECT, TOOLS, build_once, install, system_program

BUSYBOX_IMAGE = "localhost/busybox:test"
PYTHON_IMAGE = "localhost/python:test"
WEBHOOK_IMAGE = "localhost/identity-webhook:test"

PYTHON = "python 3.13.*"
GLIBC_LIBRARIES = ["c.so.6", "m.so.6", "dl.so.2", "pthread.so.0", "rt.so.1", "util.so.1", "resolv.so.2"]
CA_FILE = "etc/ssl/certs/ca-certificates.crt"
# A bare `sleep` as process 1 ignores SIGTERM, so deleting its pod would take the whole grace period.
IDLE = '["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]'


def build_images(directory: Path) -> None:
    """Put an archive of each image in `directory`. Only the webhook's is built anew, from the working tree."""
    for archive in _base_images().glob("*.tar"):
        (directory / archive.name).symlink_to(archive)
    build_webhook_image(PROJECT, WEBHOOK_IMAGE, directory / "webhook.tar")


def build_webhook_image(source: Path, image: str, archive: Path) -> None:
    cache = _base_images()
    build = ["build", "--pull-never", "--layers", f"--build-arg=BASE_IMAGE={PYTHON_IMAGE}"]
    with (TOOLS / ".images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(f"Building {image}", file=sys.stderr, flush=True)
        # The slow stages get names, so that pruning takes only the layers of earlier versions of the source.
        for stage in ("dependencies", "runtime"):
            _buildah(cache, *build, f"--target={stage}", f"--tag={image}-{stage}", source)
        _buildah(cache, *build, f"--tag={image}", source)
        _buildah(cache, "push", image, f"docker-archive:{archive}:{image}")
        _buildah(cache, "rmi", "--prune")


def _base_images() -> Path:
    return build_once(f"images-{_cache_key()}", _build_base_images)


def _build_base_images(cache: Path) -> None:
    root = cache / "root"
    _add_busybox(root)
    _commit(cache, root, BUSYBOX_IMAGE, cache / "busybox.tar")
    _add_glibc(root)
    _add_python(root)
    _add_trusted_roots(root)
    _commit(cache, root, PYTHON_IMAGE, cache / "python.tar")
    shutil.rmtree(root)


def _add_busybox(root: Path) -> None:
    for name in ("bin", "etc", "tmp"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    busybox = system_program("busybox", "busybox-static")
    shutil.copy(busybox, root / "bin")
    for applet in set(run([busybox, "--list"]).stdout.split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")


def _add_glibc(root: Path) -> None:
    """conda-forge's packages bring every library but this one."""
    linked = [Path(path) for path in re.findall(r"/\S+", run(["ldd", "/bin/sh"]).stdout)]
    directory = next(path.parent for path in linked if path.name == "libc.so.6")
    for library in [*linked, *(directory / f"lib{name}" for name in GLIBC_LIBRARIES)]:
        copy = root / library.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)


def _add_python(root: Path) -> None:
    prefix = root / "usr/local"
    install([PYTHON, "pip", "libstdcxx"], prefix, runs_from=Path("/usr/local"))
    for unused in ("conda-meta", "include", "share"):
        shutil.rmtree(prefix / unused)


def _add_trusted_roots(root: Path) -> None:
    """This machine's roots, where Debian has them, so that pip reaches its index from behind a TLS proxy too."""
    (root / CA_FILE).parent.mkdir(parents=True)
    (root / CA_FILE).write_bytes(_host_roots())
    (root / "etc/pip.conf").write_text(f"[global]\ncert = /{CA_FILE}\n")
    (root / "usr/local/ssl/cert.pem").unlink()
    (root / "usr/local/ssl/cert.pem").symlink_to(f"/{CA_FILE}")


def _commit(cache: Path, root: Path, image: str, archive: Path) -> None:
    print(f"Building {image}", file=sys.stderr, flush=True)
    container = _buildah(cache, "from", "scratch")
    _buildah(cache, "add", container, root, "/")
    _buildah(cache, "config", "--env=PATH=/usr/local/bin:/bin", f"--cmd={IDLE}", container)
    _buildah(cache, "commit", "--rm", container, image)
    _buildah(cache, "push", image, f"docker-archive:{archive}:{image}")


def _buildah(cache: Path, *args: object) -> str:
    """buildah with a store of its own, which leaves the machine's images alone."""
    store = [f"--root={cache}/store", f"--runroot={cache}/run", "--storage-driver=overlay"]
    env = os.environ | {"BUILDAH_ISOLATION": "chroot"}
    return run([system_program("buildah", "buildah"), *store, *args], env=env).stdout.strip()


def _host_roots() -> bytes:
    return Path(ssl.get_default_verify_paths().cafile or f"/{CA_FILE}").read_bytes()


def _cache_key() -> str:
    return hashlib.sha256(Path(__file__).read_bytes() + _host_roots()).hexdigest()[:8]
