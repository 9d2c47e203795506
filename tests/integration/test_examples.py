"""The examples that mount what exists already, applied with kubectl."""

import pytest
import yaml

from tests.harness.installation import INJECT
from tests.harness.objects import env, mounted, pod
from tests.harness.programs import PROJECT
from tests.harness.waiting import eventually

EXAMPLES = PROJECT / "manifests/examples"
DIRECTORY = "/var/run/identity-webhook/certificate"
ITEMS = [{"key": name, "path": name} for name in ("tls.crt", "tls.key", "ca.crt")]


def first_pod(cluster, namespace, selector):
    return eventually(lambda: cluster.api.list("Pod", namespace, selector))[0]


@pytest.mark.parametrize(
    ("identity", "source"),
    [
        ("from-secret.yaml", {"secret": {"secretName": "hub-client", "items": ITEMS, "defaultMode": 0o440}}),
        ("from-node.yaml", {"hostPath": {"path": "/etc/fleet/identity", "type": "Directory"}}),
    ],
)
def test_fleet_member_agent(cluster, identity, source):
    folder = EXAMPLES / "fleet-member-agent"
    namespace, _ = yaml.safe_load_all((folder / "agent.yaml").read_text())
    cluster.api.apply(namespace)
    cluster.kubectl("apply", "-f", folder / identity)
    cluster.settle(yaml.safe_load((folder / identity).read_text()))
    cluster.kubectl("apply", "-f", folder / "agent.yaml")

    agent = first_pod(cluster, "fleet-system", "app.kubernetes.io/name=member-agent")
    cluster.kubectl("-n", "fleet-system", "delete", "deployments,replicasets,pods", "--all")

    assert env(agent) == {
        "IDENTITY_CERT": f"{DIRECTORY}/tls.crt",
        "IDENTITY_KEY": f"{DIRECTORY}/tls.key",
        "CA_BUNDLE": f"{DIRECTORY}/ca.crt",
        "HUB_SERVER_URL": "https://hub.example.com",
        "CONFIG_PATH": "/config/token",
        "MEMBER_CLUSTER_NAME": "member-1",
    }
    assert mounted(agent) == {DIRECTORY: source}


def test_openstack_with_a_ca_on_the_node(cluster, request):
    folder = EXAMPLES / "openstack-node-ca"
    cluster.kubectl("label", "namespace", "kube-system", f"{INJECT}=best-effort")
    request.addfinalizer(lambda: cluster.kubectl("label", "namespace", "kube-system", f"{INJECT}-"))
    cluster.apply(yaml.safe_load((folder / "bundle.yaml").read_text()))
    cluster.kubectl("apply", "-f", folder / "workloads.yaml")
    request.addfinalizer(lambda: cluster.kubectl("delete", "-f", folder / "workloads.yaml"))

    cinder = first_pod(cluster, "kube-system", "app=csi-cinder-controllerplugin")
    node_ca = {"hostPath": {"path": "/etc/ssl/certs", "type": "Directory"}}
    assert mounted(cinder, "cinder-csi-plugin")["/etc/ssl/certs"] == node_ca
    assert list(mounted(cinder, "csi-attacher")) == ["/csi"]
    assert env(cinder, "cinder-csi-plugin") == {}
    explained = cluster.cli("explain", cinder["metadata"]["name"], "-n", "kube-system").stdout
    assert f"the namespace has {INJECT}=best-effort" in explained

    # A DaemonSet makes no pod without a node.
    template = cluster.api.get("DaemonSet", "openstack-cloud-controller-manager", "kube-system")["spec"]["template"]
    controller = cluster.api.create(pod(namespace="kube-system", **template["spec"]), dry_run=True)
    assert cluster.api.warnings == []
    assert mounted(controller) == mounted(template)
    assert not [each for each in controller["spec"]["volumes"] if each["name"].startswith("identity-webhook")]
