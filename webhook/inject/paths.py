"""Paths inside a container."""

import posixpath
import re
from functools import lru_cache

_LONGEST_PATH = 4096


def native(path: str, windows: bool) -> str:
    """As a process must spell it. A mountPath stays POSIX even on Windows, where kubelet puts it on C:."""
    return "C:" + path.replace("/", "\\") if windows else path


def canonical(path: str, windows: bool) -> str:
    """One spelling for all that name the same place. It ends in a slash, so a prefix is a parent."""
    return _canonical(path[:_LONGEST_PATH], windows)


@lru_cache(maxsize=2048)
def _canonical(path: str, windows: bool) -> str:
    if windows:
        path = path.lower().replace("\\", "/").removeprefix("c:")
    path = posixpath.normpath("/" + path.lstrip("/")).rstrip("/") + "/"
    return path if windows else re.sub("^/var/run/", "/run/", path)  # a link in nearly every image
