"""Paths inside a container."""

import posixpath
import re
from collections.abc import Callable
from functools import lru_cache


def native(path: str, windows: bool) -> str:
    """As a process must spell it. A mountPath stays POSIX even on Windows, where kubelet puts it on C:."""
    return "C:" + path.replace("/", "\\") if windows else path


def canonical_form(windows: bool) -> Callable[[str], str]:
    """Gives one spelling to all paths that name the same place. It ends in a slash, so a prefix is a parent."""
    return _on_windows if windows else _on_linux


@lru_cache(maxsize=4096)
def _on_linux(path: str) -> str:
    return re.sub("^/var/run/", "/run/", _normal(path))  # a link in nearly every image


def _on_windows(path: str) -> str:
    return _normal(path.lower().replace("\\", "/").removeprefix("c:"))


def _normal(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/")).rstrip("/") + "/"
