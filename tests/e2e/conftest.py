from collections.abc import Iterator

import pytest

from tests.harness.cluster import Node
from tests.harness.sandbox import state_directory


@pytest.fixture(scope="session")
def node() -> Iterator[Node]:
    """The one-node cluster, with nothing installed. It shares the tests' files and network."""
    state = state_directory()
    if state is None:
        pytest.fail(
            "These tests need the test node. As root, run: python -m tests.harness.node -- python -m pytest tests/e2e",
            pytrace=False,
        )
    with Node(state) as running:
        yield running
