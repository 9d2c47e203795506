"""The core is pure, and the pods of a workload ask it the same questions, so it remembers its answers."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_ANSWERS_EACH = 1024
_clearers: list[Callable[[], None]] = []


def remembered(function: F) -> F:
    cached = lru_cache(_ANSWERS_EACH)(function)
    _clearers.append(cached.cache_clear)
    return cast(F, cached)


def forget() -> None:
    """No answer can go stale. But each keeps alive the resources that it came from, and those can be large."""
    for clear in _clearers:
        clear()
