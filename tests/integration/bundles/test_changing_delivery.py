"""What a change of `delivery` leaves behind stays current for as long as a pod mounts it."""

from tests.harness.bundles import bundle, copy_of, inline, wait_for_copy
from tests.harness.certificates import Authority
from tests.harness.identities import only
from tests.harness.rollouts import start_pod
from tests.harness.waiting import eventually
from tests.integration.bundles.test_trust_bundle_delivery import stored, wait_for

ONE, TWO, THREE = map(Authority, ("One", "Two", "Three"))


def test_in_both_directions(enabled):
    api, busy, empty = enabled.api, enabled.namespace(), enabled.namespace()

    def apply(authority, delivery):
        here = {"namespaceSelector": only(busy, empty), "podSelector": {}}
        return enabled.apply(bundle("moving", inline(authority), delivery=delivery, **here))

    moving = apply(ONE, "ConfigMap")
    start_pod(api, "on-a-copy", busy, moving)
    uid = copy_of(enabled, moving, busy)["metadata"]["uid"]
    apply(TWO, "ClusterTrustBundle")
    start_pod(api, "on-trust-bundles", busy, moving)
    eventually(lambda: copy_of(enabled, moving, empty) is None)
    assert wait_for_copy(enabled, moving, busy, TWO)["metadata"]["uid"] == uid
    api.delete("Pod", "on-a-copy", busy)
    eventually(lambda: copy_of(enabled, moving, busy) is None)

    apply(THREE, "ConfigMap")
    wait_for(enabled, "moving", THREE)
    api.delete("Pod", "on-trust-bundles", busy)
    eventually(lambda: not stored(enabled, "moving"))
