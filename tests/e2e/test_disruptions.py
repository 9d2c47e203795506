"""What happens to pod creation while the webhook is restarted, re-keyed, killed or upgraded."""

import pytest

from tests.e2e.release import PATIENCE, trust
from tests.e2e.traffic import Traffic
from tests.harness.certificates import Authority
from tests.harness.installation import HOME, NAME
from tests.harness.objects import env, pod
from tests.harness.waiting import eventually

PODS_EACH = 350  # over 1,000 for the three planned disruptions


@pytest.fixture
def namespace(release):
    name = release.namespace()
    release.apply(trust("corp", name, Authority("corp")))
    return name


@pytest.mark.any_cluster
def test_a_rolling_restart_refuses_no_pod(release, namespace, report):
    before = release.processes()
    with Traffic(release.api, namespace, PODS_EACH) as traffic:
        release.kubectl("-n", HOME, "rollout", "restart", f"deployment/{NAME}")
        release.wait_until_healthy()
    report(f"rolling restart: {traffic}")
    assert (traffic.refused, traffic.uninjected) == ([], [])
    assert release.processes().isdisjoint(before)


def test_a_new_serving_ca_refuses_no_pod(release, namespace, report):
    before, old_ca = release.processes(), release.ca_bundle()
    with Traffic(release.api, namespace, PODS_EACH) as traffic:
        release.kubectl("-n", HOME, "annotate", "secret", f"{NAME}-tls", "identity-webhook.io/rotate=now")
        eventually(lambda: old_ca not in release.ca_bundle(), PATIENCE)
    report(f"serving CA rotation: {traffic}")
    assert (traffic.refused, traffic.uninjected) == ([], [])
    assert all(env(release.ask(replica, pod(namespace=namespace))) for replica in release.replicas())
    assert release.processes() == before


def test_a_killed_replica_lets_no_pod_in_uninjected(release, namespace, report):
    before = release.processes()
    earlier = {each["metadata"]["name"]: release.admissions(each) for each in release.replicas()}
    with Traffic(release.api, namespace) as traffic:
        # The API server keeps its connections, so one replica may be getting every call.
        busiest = max(release.replicas(), key=lambda each: release.admissions(each) - earlier[each["metadata"]["name"]])
        release.node.send_signal(busiest, "SIGKILL")
        eventually(lambda: release.processes() != before, PATIENCE)
        release.wait_until_healthy()
    report(f"kill -9 of the busier replica: {traffic}")
    assert traffic.uninjected == []


@pytest.mark.any_cluster
def test_helm_upgrade_refuses_no_pod(release, namespace, report):
    before, ca_bundle = release.processes(), release.ca_bundle()
    with Traffic(release.api, namespace, PODS_EACH) as traffic:
        release.ensure("timeoutSeconds=15")  # changes both the pods and the registration
    report(f"helm upgrade: {traffic}")
    assert (traffic.refused, traffic.uninjected) == ([], [])
    assert release.processes().isdisjoint(before)
    assert release.ca_bundle() == ca_bundle
