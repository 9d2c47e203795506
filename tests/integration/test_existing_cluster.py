"""`make e2e-cluster` installs and deletes things, so it must reach only the cluster that it was told to."""

import sys

import pytest

from tests.harness.existing_cluster import ExistingCluster, UnusableCluster
from tests.harness.processes import run
from tests.harness.programs import PROJECT


def test_the_current_context_is_never_taken(cluster):
    options = ["--cluster-kubeconfig=", "--cluster-context=", "--cluster-image=image:test"]  # as make leaves them
    command = [sys.executable, "-m", "pytest", PROJECT / "tests/e2e/test_rotation.py", *options]
    result = run(command, check=False, env=cluster.control_plane.environment)
    assert (result.returncode, "Name the cluster in full" in result.stderr) == (pytest.ExitCode.USAGE_ERROR, True)


@pytest.mark.parametrize(
    ("file", "context", "message"),
    [
        ("admin.kubeconfig", "test", "has the namespace or the CRDs of identity-webhook"),
        ("admin.kubeconfig", "mistyped", 'Cannot read the context "mistyped"'),
        ("missing", "test", 'Cannot read the context "test"'),
    ],
)
def test_a_cluster_in_use_or_a_wrong_name_is_refused(cluster, tmp_path, monkeypatch, file, context, message):
    monkeypatch.setenv("KUBECONFIG", str(cluster.control_plane.kubeconfig))
    with pytest.raises(UnusableCluster, match=message):
        ExistingCluster(tmp_path, cluster.control_plane.directory / file, context, "image:test")
