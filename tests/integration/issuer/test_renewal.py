"""Secrets under running pods follow the identity and the CA."""

from datetime import timedelta

from tests.harness import objects
from tests.harness.bundles import copy_name, copy_of
from tests.harness.waiting import eventually
from tests.integration.issuer.issued import ask_for_a_new_ca, chain, holder, identity, issued_secret


def test_what_running_pods_mount_outlives_a_change_of_delivery(cluster, namespace):
    cluster.apply(identity(namespace))
    holder(cluster, namespace)
    mtls = cluster.apply(identity(namespace, delivery="PodCertificate", lifetime="2h"))
    eventually(lambda: chain(cluster, namespace).lifetime == timedelta(hours=2))  # so it is still kept up to date
    assert "managedFields" not in cluster.api.get("Secret", issued_secret(cluster, namespace), namespace)["metadata"]

    cluster.api.delete("ConfigMap", copy_name(mtls), namespace)
    roots = eventually(lambda: copy_of(cluster, mtls, namespace))
    cluster.api.create(objects.pod(namespace=namespace))
    cluster.apply(identity(namespace))
    cluster.api.patch("ConfigMap", copy_name(mtls), namespace, {"data": {"ca.crt": "edited"}})
    eventually(lambda: copy_of(cluster, mtls, namespace)["data"] == roots["data"])


def test_a_namespace_that_keeps_the_ca_before_shows_until_it_has_the_new_one(cluster, namespace):
    neighbour = cluster.namespace()
    frozen = [f"frozen-{index}" for index in range(10)]  # each refusal lengthens the pauses of the others
    for name in frozen:
        cluster.api.create(objects.service_account(name, namespace))
    mtls = cluster.apply(identity(namespace, neighbour))
    old = chain(cluster, neighbour).issuer
    holder(cluster, namespace)
    for name in frozen:
        cluster.api.patch("Secret", issued_secret(cluster, namespace, name), namespace, {"immutable": True})

    ask_for_a_new_ca(cluster)

    def rolled_out():
        conditions = cluster.api.get("ClusterIdentity", "mtls")["status"]["conditions"]
        return next(each["status"] for each in conditions if each["type"] == "RolledOut")

    eventually(lambda: rolled_out() == "False")
    assert cluster.settle(mtls, reason="PartlySynced")["status"]["staleNamespaces"] == [namespace]
    assert chain(cluster, neighbour).issuer != old

    for name in frozen:
        cluster.api.delete("ServiceAccount", name, namespace)
    assert "staleNamespaces" not in cluster.settle(mtls, reason="Synced")["status"]
    assert chain(cluster, namespace).issuer != old
