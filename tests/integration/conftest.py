import pytest

from tests.harness.control_plane import ControlPlane
from tests.harness.installation import Installation


@pytest.fixture(scope="session")
def shared_installation(tmp_path_factory):
    with (
        ControlPlane(tmp_path_factory.mktemp("cluster"), audit=True) as control_plane,
        Installation(control_plane, "--cloud-annotations=azure,aws,gcp", "--log-level=debug") as installation,
    ):
        yield installation


@pytest.fixture
def cluster(shared_installation):
    """A real API server with the webhook running. A test works in new namespaces, and leaves the webhook up."""
    yield from shared_installation.for_one_test()
