"""After an outage, the webhook comes back with no help and catches up on what it missed."""

import pytest

from tests.e2e.release import PATIENCE, trust
from tests.harness.api import ApiError
from tests.harness.certificates import Authority
from tests.harness.installation import HOME, INJECT
from tests.harness.objects import env, pod, resource
from tests.harness.waiting import eventually


@pytest.fixture
def namespace(release):
    return release.namespace()


@pytest.fixture
def opted_in_system_namespaces(release):
    release.kubectl("label", "namespace", HOME, "kube-system", f"{INJECT}=enabled")
    yield
    release.kubectl("label", "namespace", HOME, "kube-system", f"{INJECT}-")


def test_with_every_replica_deleted_it_recovers_by_itself(release, namespace, opted_in_system_namespaces):
    changes = Changes(release, namespace)
    release.kubectl("cordon", release.node.name)  # Keeps the replacements from starting until the changes are made.
    try:
        for replica in release.replicas():
            release.node.send_signal(replica, "SIGKILL")
            release.api.delete("Pod", replica["metadata"]["name"], HOME, grace_seconds=0)
        eventually(lambda: is_refused(release, namespace), PATIENCE)
        assert not is_refused(release, "kube-system")
        changes.make()
    finally:
        release.kubectl("uncordon", release.node.name)
    changes.wait_until_seen()


def test_after_an_api_server_restart_it_recovers_by_itself(release, namespace):
    changes, replicas, before = Changes(release, namespace), release.replicas(), release.processes()
    release.control_plane.stop_api_server()
    # Paused, so that the changes are certain to fall in the gap between their watches.
    for replica in replicas:
        release.node.send_signal(replica, "SIGSTOP")
    try:
        release.control_plane.start_api_server()
        changes.make()
    finally:
        for replica in replicas:
            release.node.send_signal(replica, "SIGCONT")
    changes.wait_until_seen()
    assert release.processes() == before


def is_refused(release, namespace):
    try:
        release.api.create(pod(namespace=namespace), dry_run=True)
    except ApiError as error:
        if "failed calling webhook" not in error.message:
            raise
        return True
    return False


class Changes:
    """A deletion, a creation and an update, for the webhook to miss and catch up on."""

    def __init__(self, release, namespace):
        self._release, self._namespace, self._authority = release, namespace, Authority("new")
        release.apply(trust("corp", namespace, Authority("old")))
        release.apply(resource("Identity", "deleted", namespace, podSelector={}, token={"audience": "vault"}))

    def make(self):
        api, aws = self._release.api, {"roleARN": "arn:aws:iam::111122223333:role/app"}
        api.delete("Identity", "deleted", self._namespace)
        api.create(resource("Identity", "created", self._namespace, podSelector={}, aws=aws))
        self._bundle = api.apply(trust("corp", self._namespace, self._authority))

    def wait_until_seen(self):
        release = self._release
        release.settle(self._bundle)
        release.wait_until_healthy()
        for replica in release.replicas():
            eventually(lambda replica=replica: self._is_known_to(replica))
        eventually(lambda: not is_refused(release, self._namespace))
        assert release.trusted_by(release.run("app", self._namespace)) == self._authority.pem

    def _is_known_to(self, replica):
        variables = env(self._release.ask(replica, pod(namespace=self._namespace)))
        return "AWS_ROLE_ARN" in variables and "IDENTITY_TOKEN_FILE" not in variables
