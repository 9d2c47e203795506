from collections.abc import Iterator
from contextlib import closing

import pytest

from tests.harness.api import Api
from tests.harness.control_plane import ControlPlane
from tests.harness.waiting import eventually
from tests.integration.privileges.attempts import GRANTED, HOME, NAME, TENANT, foreign, install, refusal


@pytest.fixture(scope="package")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    with ControlPlane(tmp_path_factory.mktemp("privileges"), real_services=True, type_checking=True) as cluster:
        for name in HOME, GRANTED, TENANT:
            cluster.api.create({"kind": "Namespace", "metadata": {"name": name}})
        install(cluster)
        eventually(lambda: cluster.api.find("ServiceAccount", "default", TENANT))
        yield cluster


@pytest.fixture(scope="package")
def admin(cluster: ControlPlane) -> Api:
    return cluster.api


@pytest.fixture(scope="package")
def webhook(cluster: ControlPlane) -> Iterator[Api]:
    with closing(Api.from_kubeconfig(cluster.service_account_kubeconfig(HOME, NAME))) as api:
        # The API server loads a new policy within a second or so.
        eventually(lambda: "ValidatingAdmissionPolicy" in refusal(lambda: api.create(foreign("ConfigMap"), True)))
        yield api
