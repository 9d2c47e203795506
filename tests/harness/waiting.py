"""Waiting for something that happens in another process."""

import time
from collections.abc import Callable
from typing import TypeVar

from tests.harness.api import ApiError

T = TypeVar("T")


def eventually(check: Callable[[], T | None], timeout: float = 30) -> T:
    """Call `check` until it returns something truthy, and return that. A failed assertion or API call means not yet."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        try:
            if result := check():
                return result
            cause, outcome = None, f"it returned {result!r}"
        except (AssertionError, ApiError) as error:
            cause, outcome = error, f"{type(error).__name__}: {error}"
        if time.monotonic() >= deadline:
            raise AssertionError(f"Still not true after {timeout:g} s. Last time, {outcome}") from cause
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
