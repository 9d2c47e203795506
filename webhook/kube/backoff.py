"""How long to wait before trying again."""

import random


def backoff(failures: int, longest: float) -> float:
    """Doubles from a quarter of a second. The jitter keeps replicas from returning together."""
    return min(longest, 0.25 * 2.0 ** min(failures, 16)) * random.uniform(0.5, 1)
