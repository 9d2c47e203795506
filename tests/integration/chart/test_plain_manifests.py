"""install.yaml and its kustomization."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.harness.api import ApiError
from tests.harness.chart import CA_PEM, MANIFESTS, ca_bundles, set_ca_bundle
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import NAME
from tests.harness.programs import PROJECT
from tests.harness.waiting import eventually
from tests.integration.chart.checks import pod, uninstalling


@pytest.fixture(scope="module", autouse=True)
def alone(cluster: ControlPlane) -> Iterator[None]:
    """Helm and kubectl do not share the objects that outlive an installation."""
    cluster.kubectl("delete", "crd", "--all")
    cluster.kubectl("apply", "-f", MANIFESTS / "install.yaml")
    yield
    cluster.kubectl("delete", "-k", MANIFESTS, f"--selector=app.kubernetes.io/name={NAME}", "--ignore-not-found")
    cluster.kubectl("delete", "crd", "--all")
    cluster.kubectl(
        "label", "namespace", NAME, *(f"pod-security.kubernetes.io/{mode}-" for mode in ("enforce", "warn"))
    )


@pytest.fixture(autouse=True)
def installed(cluster: ControlPlane) -> None:
    assert cluster.kubectl("apply", "-f", MANIFESTS / "install.yaml").stderr == ""


def test_the_kustomization_is_the_same_installation(cluster: ControlPlane) -> None:
    assert cluster.kubectl("diff", "-k", MANIFESTS).stdout == ""
    assert " created" not in cluster.kubectl("apply", "-k", MANIFESTS).stdout


def test_its_pods_pass_pod_security_restricted(cluster: ControlPlane) -> None:
    assert eventually(lambda: len(cluster.api.list("Pod", NAME)) == 2)
    with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
        cluster.api.create(pod(NAME))


def test_applying_again_keeps_ca_bundle(cluster: ControlPlane) -> None:
    set_ca_bundle(cluster.api, CA_PEM)
    cluster.kubectl("apply", "-f", MANIFESTS / "install.yaml")
    assert ca_bundles(cluster.api) == {CA_PEM}


def test_the_documented_uninstall(cluster: ControlPlane, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(PROJECT)
    commands = re.findall(r"^kubectl (delete .*)", Path("docs/install.md").read_text(), re.MULTILINE)
    with uninstalling(cluster):
        for command in commands:
            cluster.kubectl(*command.split())
