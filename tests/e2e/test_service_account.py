"""What the token in a replica's pod can do. tests/integration/privileges/ goes through every rule."""

from contextlib import closing

import pytest

from tests.e2e.release import FAST_ROTATION
from tests.harness import objects
from tests.harness.api import Api, ApiError
from tests.harness.kubeconfig import write_kubeconfig

pytestmark = [pytest.mark.any_cluster, pytest.mark.chart(FAST_ROTATION)]  # the most that the chart ever grants on pods

BY_POLICY = "^403: .*ValidatingAdmissionPolicy 'identity-webhook'"


@pytest.fixture
def webhook(release, tmp_path):
    token = release.execute(release.replicas()[0], "cat", "/var/run/secrets/kubernetes.io/serviceaccount/token").stdout
    cluster = release.control_plane
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", cluster.url, cluster.ca_file.read_text(), token)
    with closing(Api.from_kubeconfig(kubeconfig)) as api:
        yield api


def test_it_reads_a_secret_only_where_granted(release, webhook):
    granted, ungranted = release.namespace(grant=True), release.namespace()
    for namespace in (granted, ungranted):
        release.api.create(objects.secret("password", namespace, {"key": "value"}))
    assert webhook.get("Secret", "password", granted)["data"]
    with pytest.raises(ApiError, match=r"^403: .*cannot get"):
        webhook.get("Secret", "password", ungranted)
    with pytest.raises(ApiError, match=r"^403: .*cannot list"):
        webhook.list("Secret")


def test_it_cannot_change_or_delete_another_config_map(release, webhook):
    namespace = release.namespace()
    theirs = release.api.create(objects.config_map("identity-webhook-settings", namespace, {"key": "value"}))
    name = theirs["metadata"]["name"]
    with pytest.raises(ApiError, match=BY_POLICY):
        webhook.request("PUT", webhook.path("ConfigMap", name, namespace), theirs | {"data": {}})
    with pytest.raises(ApiError, match=BY_POLICY):
        webhook.delete("ConfigMap", name, namespace)


def test_it_changes_one_annotation_of_a_running_pod_and_nothing_else(release, webhook):
    namespace = release.namespace()
    (container,) = release.run("app", namespace)["spec"]["containers"]
    assert webhook.patch("Pod", "app", namespace, {"metadata": {"annotations": {"identity-webhook.io/refreshed": "1"}}})
    for change in (
        {"metadata": {"annotations": {"other": "1"}}},
        {"metadata": {"labels": {"other": "1"}}},
        {"spec": {"containers": [container | {"image": "other"}]}},
    ):
        with pytest.raises(ApiError, match=BY_POLICY):
            webhook.patch("Pod", "app", namespace, change)
