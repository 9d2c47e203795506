"""Which mount can be inside which. The runtime must create a mount point for each, and cannot in a read-only mount.

tests/e2e/test_mounts.py holds these rules against a real kubelet, containerd and runc.
"""

import posixpath
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple, Self

from webhook.inject.paths import absolute, canonical_form
from webhook.inject.pod import VolumeMount
from webhook.inject.refusal import Cause, Refusal
from webhook.resources.core import Json
from webhook.resources.kinds import Origin
from webhook.resources.text import quote

# Read-only whatever the mount says. kubelet makes a directory in them for each mount that it sees beneath.
_WRITTEN_BY_KUBELET = frozenset({"configMap", "secret", "projected", "downwardAPI"})
_FILE_TYPES = ("File", "FileOrCreate", "Socket", "CharDevice", "BlockDevice")

_WELL_KNOWN_FILES = (
    "/etc/ssl/certs/ca-certificates.crt/",
    "/etc/ssl/certs/ca-bundle.crt/",
    "/etc/ssl/certs/ca-bundle.trust.crt/",
    "/etc/ssl/certs/java/cacerts/",
    "/etc/ssl/cert.pem/",
    "/etc/ssl/ca-bundle.pem/",
    "/etc/pki/tls/cert.pem/",
    "/etc/pki/tls/cacert.pem/",
    "/etc/pki/tls/certs/ca-bundle.crt/",
    "/etc/pki/tls/certs/ca-bundle.trust.crt/",
    "/etc/pki/java/cacerts/",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem/",
    "/etc/pki/ca-trust/extracted/openssl/ca-bundle.trust.crt/",
    "/etc/pki/ca-trust/extracted/java/cacerts/",
    "/usr/lib/ssl/cert.pem/",
    "/var/lib/ca-certificates/ca-bundle.pem/",
    "/var/lib/ca-certificates/java-cacerts/",
    "/etc/hosts/",
    "/etc/hostname/",
    "/etc/resolv.conf/",
)


class Placed(NamedTuple):
    """A mount, with what decides whether it can hold another or be held."""

    mount: VolumeMount
    volume: Json
    path: str  # canonical
    spelled: str  # the same, but with /var/run as it was written

    @classmethod
    def of(cls, mount: VolumeMount, volume: Json, windows: bool) -> Self:
        path = canonical_form(windows)(mount.mount_path)
        return cls(mount, volume, path, path if windows else absolute(mount.mount_path))

    @property
    def is_whole(self) -> bool:
        return not self.mount.sub_path and not self.mount.sub_path_expr

    @property
    def is_file(self) -> bool:
        return self._host_path("type") in _FILE_TYPES

    @property
    def may_be_file(self) -> bool:
        """Of a hostPath with no type, only the name tells: ca.crt is taken for a file, and certs.d is not."""
        ending = "" if self._host_path("type") else posixpath.splitext(self._host_path("path"))[1]
        return self.is_file or not self.is_whole or ending not in ("", ".d")

    @property
    def is_read_only(self) -> bool:
        sources = self.volume
        return (
            bool(self.mount.read_only)
            or not _WRITTEN_BY_KUBELET.isdisjoint(sources)
            or "image" in sources
            or any(isinstance(source, dict) and source.get("readOnly") for source in sources.values())
        )

    def is_above(self, other: "Placed") -> bool:
        """In either spelling, since /var/run is a link only in most images, and a mount at /var hides it."""
        return self.path != other.path and (other.path.startswith(self.path) or other.spelled.startswith(self.spelled))

    def can_hold(self, child: "Placed", is_ephemeral: bool = False) -> bool:
        """An ephemeral container can start before kubelet has made its mount points."""
        if self.is_file:
            return False
        if not self.is_read_only or self._shows_already(child):
            return True
        return (
            not _WRITTEN_BY_KUBELET.isdisjoint(self.volume)
            and self.is_whole
            and not child.may_be_file
            and not is_ephemeral
            # kubelet compares the paths as text.
            and posixpath.normpath(child.mount.mount_path).startswith(posixpath.normpath(self.mount.mount_path) + "/")
        )

    def _shows_already(self, child: "Placed") -> bool:
        """Both are of the node, and the child lands on itself, so its mount point exists."""
        outer, inner = self._host_path("path"), child._host_path("path")
        if not (outer and inner and self.is_whole and child.is_whole):
            return False
        return absolute(outer) + child.spelled.removeprefix(self.spelled) == absolute(inner)

    def _host_path(self, field: str) -> str:
        source = self.volume.get("hostPath")
        return str(source.get(field) or "") if isinstance(source, dict) else ""


def parents_of(child: Placed, others: Sequence[Placed]) -> list[Placed]:
    """The mounts that it may land in, whether or not the image links /var/run to /run."""
    above = [each for each in others if each.is_above(child)]
    linked = [each for each in above if child.path.startswith(each.path)]
    as_written = [each for each in above if child.spelled.startswith(each.spelled)]
    # They are mounted in order of their depth as written, so one under /var/run can cover one under /run.
    return [each for found in (linked, as_written) for each in _deepest(found)]


def _deepest(mounts: Sequence[Placed]) -> list[Placed]:
    depth = max((each.spelled.count("/") for each in mounts), default=0)
    return [each for each in mounts if each.spelled.count("/") == depth]


def check_ours(mounts: Sequence[tuple[Placed, Origin]]) -> None:
    """Refuses mounts of ours, each given with its origin, that no container could start with."""
    for placed, origin in mounts:
        _check_place(placed, origin)
    if len(mounts) > 1:
        _check_nesting(mounts)


def _check_nesting(mounts: Sequence[tuple[Placed, Origin]]) -> None:
    origins = {id(placed): origin for placed, origin in mounts}
    for spelling in map(attrgetter, ("path", "spelled")):
        above: list[Placed] = []
        for child in sorted((placed for placed, _ in mounts), key=spelling):
            while above and not spelling(child).startswith(spelling(above[-1])):
                above.pop()
            # The outermost counts too, since those between may be left out.
            if parent := next((each for each in above[-1:] + above[:1] if not each.can_hold(child)), None):
                raise Refusal(
                    Cause.PATH_CLASH,
                    f"{origins[id(parent)]} and {origins[id(child)]} both mount at or below"
                    f" {quote(parent.mount.mount_path)}. The first is read-only, so the container could not start with"
                    f" {quote(child.mount.mount_path)} inside it. Give one of them another mountPath.",
                )
            above.append(child)


def _check_place(placed: Placed, origin: Origin) -> None:
    path = placed.path
    file = next(filter(path.startswith, _WELL_KNOWN_FILES), None)
    if file and (path != file or (placed.is_whole and not placed.is_file)):
        why = (
            f"{file.rstrip('/')} is a file in common images."
            " mountPath names a directory, and a bundle's fileName the file in it"
        )
    elif path in ("/etc/", "/dev/") or path.startswith(("/proc/", "/sys/")):
        why = "the container runtime has mounts of its own there. Give it another mountPath"
    else:
        return
    raise Refusal(Cause.PATH_CLASH, f"{origin} cannot mount at {quote(placed.mount.mount_path)}: {why}.")
