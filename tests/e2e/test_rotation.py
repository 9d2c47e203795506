"""A CA changes under running pods. bench_rotation.py measures how long that takes."""

import json

import pytest

from tests.e2e.release import FAST_ROTATION, PATIENCE, trust
from tests.harness import objects
from tests.harness.certificates import Authority
from tests.harness.installation import INJECT
from tests.harness.waiting import eventually

REFRESHED = "identity-webhook.io/refreshed"


def touched(release, namespace):
    return [
        pod["metadata"]["name"] for pod in release.api.list("Pod", namespace) if REFRESHED in objects.annotations(pod)
    ]


@pytest.mark.any_cluster
def test_a_rotated_ca_appears_in_a_running_pod(release):
    namespace, old, new = release.namespace(), Authority("old"), Authority("new")
    release.apply(trust("corp", namespace, old))
    pod = release.run("app", namespace)
    assert release.trusted_by(pod) == old.pem

    release.apply(trust("corp", namespace, new))

    # One long exec, since polling from outside for a minute would keep a core busy.
    wait = 'until grep -qF "$0" "$SSL_CERT_FILE"; do sleep 1; done'
    release.execute(pod, "timeout", PATIENCE, "sh", "-c", wait, new.pem.splitlines()[1])
    assert release.trusted_by(pod) == new.pem
    assert touched(release, namespace) == []


@pytest.mark.any_cluster
def test_audit_restarts_a_deployment_that_started_with_an_older_bundle(release):
    namespace, new = release.namespace(), Authority("new")
    release.apply(trust("corp", namespace, Authority("old")))
    release.api.create(objects.deployment("web", namespace, containers=[release.container()]))
    release.kubectl("-n", namespace, "rollout", "status", "deployment/web", f"--timeout={PATIENCE}s")
    (before,) = release.api.list("Pod", namespace)
    release.apply(trust("corp", namespace, new))

    found = release.cli("audit", "-n", namespace, "-o", "json")
    assert found.returncode == 1
    assert [(each["kind"], each["name"]) for each in json.loads(found.stdout)["findings"]] == [("Deployment", "web")]

    release.cli("audit", "-n", namespace, "--restart", "--yes", check=True)

    (after,) = (pod for pod in release.api.list("Pod", namespace) if "deletionTimestamp" not in pod["metadata"])
    assert after["metadata"]["uid"] != before["metadata"]["uid"]
    assert release.trusted_by(after) == new.pem
    clean = json.loads(release.cli("audit", "-n", namespace, "-o", "json", check=True).stdout)
    assert (clean["checked"], clean["findings"]) == (1, [])


@pytest.mark.chart(FAST_ROTATION)
@pytest.mark.any_cluster
def test_fast_rotation_touches_only_the_pods_that_mount_the_bundle(release):
    namespace, elsewhere, new = release.namespace(), release.namespace(), Authority("new")
    for place in (namespace, elsewhere):
        release.apply(trust("corp", place, Authority("old")))
    release.apply(trust("partner", namespace, Authority("partner"), priority=-1))
    release.run("another-bundle", namespace, annotations={"identity-webhook.io/ca-bundles": "partner"})
    release.run("opted-out", namespace, labels={INJECT: "disabled"})
    release.run("same-name", elsewhere)
    release.api.create(objects.pod("unscheduled", namespace, schedulingGates=[{"name": "example.com/never"}]))
    pod = release.run("user", namespace)  # Last in the alphabet, so no other pod is still awaiting its turn.

    release.apply(trust("corp", namespace, new))

    eventually(lambda: release.trusted_by(pod) == new.pem, PATIENCE)
    eventually(lambda: "user" in touched(release, namespace))
    assert (touched(release, namespace), touched(release, elsewhere)) == (["user"], [])
