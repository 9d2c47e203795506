import pytest

from tests.e2e.release import Release
from tests.harness.cluster import Node
from tests.harness.sandbox import state_directory


@pytest.fixture(scope="session")
def node():
    """The one-node cluster, with nothing installed. It shares the tests' files and network."""
    state = state_directory()
    if state is None:
        pytest.fail("These tests need the test node. As root, run: make e2e", pytrace=False)
    with Node(state) as running:
        yield running


@pytest.fixture(scope="session")
def shared_release(node):
    return Release(node)


@pytest.fixture
def release(shared_release, request):
    """The chart, installed and healthy, with the values of the test's `chart` mark or else the defaults."""
    mark = request.node.get_closest_marker("chart")
    shared_release.ensure(*(mark.args if mark else ()))
    yield shared_release
    crashes = [record for record in shared_release.records() if "exception" in record]
    shared_release.clear()
    assert crashes == []


@pytest.fixture
def report(capsys):
    """Prints a figure even when the test passes."""

    def show(line):
        with capsys.disabled():
            print(f"\n{line}", end=" ")

    return show


def pytest_configure(config):
    config.addinivalue_line("markers", "chart(*values): install the chart with these arguments of --set")
