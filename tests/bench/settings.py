"""What a scenario is told."""

from pathlib import Path
from typing import NamedTuple


class Settings(NamedTuple):
    directory: Path  # empty, and deleted afterwards
    quick: bool
    peer: Path | None

    def pick(self, *, full, quick):
        return quick if self.quick else full
