"""From the previous release to this one and back, while pods are being created."""

import base64
import json
from contextlib import contextmanager
from functools import cache

import pytest
import yaml
from asn1crypto.pkcs12 import Pfx

from tests.e2e.release import PATIENCE, trust
from tests.e2e.traffic import Traffic
from tests.harness import objects, previous_release
from tests.harness.bundles import bundle, history_name, inline, wait_for_copy
from tests.harness.certificates import Authority
from tests.harness.chart import CHART
from tests.harness.identities import asking_for, only
from tests.harness.installation import HOME, KINDS, NAME
from tests.harness.waiting import eventually
from webhook.resources.bundle import TRUSTSTORE_FILE

CORP, FIRST, SECOND, THIRD, FOURTH = (Authority(name, days=365) for name in ("corp", "1st", "2nd", "3rd", "4th"))
WHOLE = "spec", "status", "type", "data", "binaryData"
WHOLE_METADATA = "uid", "generation", "labels", "annotations", "ownerReferences"


@pytest.fixture
def release(shared_release):
    """The previous one, in a cluster where this one has left nothing."""
    chart, image = previous_release.build()
    shared_release.node.import_image(image)
    shared_release.purge()
    shared_release.deploy(chart, previous_release.IMAGE)
    shared_release.wait_until_healthy()
    yield shared_release
    shared_release.clear()


@pytest.mark.timeout(600)
def test_an_upgrade_and_a_rollback_refuse_no_pod_and_leave_every_stored_object_whole(release, report):
    shop = release.namespace(grant=True)
    store_one_of_each(release, shop)
    running = release.run("running", shop, annotations=asking_for("cluster/hub", "vault"))

    with changing_nothing(release, shop) as traffic:
        # With --reuse-values the chart gets none of its new defaults, which is the harder case.
        release.deploy(CHART, release.node.webhook_image, "--reuse-values")
    report(f"upgrade from {previous_release.VERSION}: {traffic}")
    assert images(release) == {release.node.webhook_image}
    assert json.loads(release.cli("audit", "-n", shop, "-o", "json").stdout)["findings"] == []
    rotate(release, shop, THIRD, still_trusted=[FIRST, SECOND])
    elsewhere, token = release.namespace(), {"audience": "vault"}
    release.apply(objects.resource("Identity", "newer", elsewhere, token=token, skipContainers=["proxy"]))

    with changing_nothing(release, shop) as traffic:
        release.helm("rollback", NAME, "-n", HOME, "--wait")
    report(f"rollback: {traffic}")
    assert images(release) == {previous_release.IMAGE}
    rotate(release, shop, FOURTH, still_trusted=[FIRST, SECOND, THIRD])
    assert "skipContainers" not in release.api.get("Identity", "newer", elsewhere)["spec"]  # as install.md warns
    assert release.trusted_by(running) == CORP.pem


def store_one_of_each(release, shop):
    pair = CORP.issue("hub", days=365)
    release.api.create(objects.secret("hub", HOME, {"tls.crt": pair.certificate_pem, "tls.key": pair.key_pem}))
    hub = {"namespaceSelector": only(shop), "certificate": {"secret": {"name": "hub"}}}
    release.apply(objects.resource("ClusterIdentity", "hub", **hub))
    release.apply(objects.resource("Identity", "vault", shop, token={"audience": "vault"}))
    release.apply(trust("corp", None, CORP, namespaceSelector=only(shop)))
    rotate(release, shop, FIRST, still_trusted=[])
    partner = rotate(release, shop, SECOND, still_trusted=[FIRST])
    assert json.loads(release.api.get("ConfigMap", history_name(partner), shop)["data"]["left-at.json"])


def rotate(release, shop, authority, still_trusted):
    """Only the bundle's history knows of the CAs in their overlap."""
    spec = {"usage": "Trust", "publicRoots": False, "java": True, "overlap": "24h"}
    partner = release.apply(bundle("partner", inline(authority), namespace=shop, **spec))
    wait_for_copy(release, partner, shop, authority, *still_trusted)
    return partner


@contextmanager
def changing_nothing(release, shop):
    """Once the block's new replicas have taken over, what is stored and what a pod gets must be as before."""
    before, patched, processes = stored(release, shop), injected(release, shop), release.processes()
    assert {kind for kind, *_ in before} == {*KINDS, "ConfigMap", "Secret"}
    assert_logs_are_clean(release)
    with Traffic(release.api, shop) as traffic:
        yield traffic
        release.wait_until_healthy()
        wait_for_the_new_leader(release, shop)
    assert (traffic.refused, traffic.uninjected) == ([], [])
    assert release.processes().isdisjoint(processes)
    assert stored(release, shop) == before
    assert injected(release, shop) == patched
    assert_logs_are_clean(release)


def assert_logs_are_clean(release):
    records = release.records()
    assert [record["message"] for record in records].count("ready") == len(release.replicas())
    assert [record for record in records if "exception" in record] == []


def wait_for_the_new_leader(release, shop):
    """It takes objects in turn, so one that is made now is Ready after it has been through the others."""
    for latest in (
        bundle("latest", inline(CORP), namespace=shop),
        objects.resource("Identity", "latest", shop, token={"audience": "latest"}),
    ):
        release.apply(latest)
        release.api.delete(latest["kind"], "latest", shop)
    eventually(lambda: not any("latest" in name for *_, name in stored(release, shop)), PATIENCE)


def stored(release, shop):
    """The four kinds, what was generated from them, and the serving certificate."""
    found = [each for kind in KINDS for each in release.api.list(kind, shop)]
    for namespace in (shop, HOME):
        for kind in ("ConfigMap", "Secret"):
            found += [each for each in release.api.list(kind, namespace) if each["metadata"]["name"].startswith(NAME)]
    assert f"{NAME}-tls" in [each["metadata"]["name"] for each in found]
    return {(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): whole(each) for each in found}


def whole(obj):
    """Of its status, what the previous release knows. This one adds fields, and a condition after Ready."""
    if status := obj.get("status"):
        obj["status"] = {key: status.get(key) for key in previous_status_fields(obj["kind"])}
        obj["status"]["conditions"] = status["conditions"][:1]
    if store := obj.get("binaryData", {}).get(TRUSTSTORE_FILE):  # All but its MAC, which this release leaves out.
        obj["binaryData"][TRUSTSTORE_FILE] = Pfx.load(base64.b64decode(store))["auth_safe"].dump()
    return {key: obj.get(key) for key in WHOLE} | {key: obj["metadata"].get(key) for key in WHOLE_METADATA}


@cache
def previous_status_fields(kind):
    chart, _ = previous_release.build()
    definitions = yaml.safe_load_all((chart / "files/crds.yaml").read_text())
    (version,) = next(each["spec"]["versions"] for each in definitions if each["spec"]["names"]["kind"] == kind)
    return list(version["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"])


def injected(release, shop):
    pod = objects.pod("probe", shop, annotations=asking_for("cluster/hub", "vault"))
    pod = release.api.create(pod, dry_run=True)
    return objects.env(pod), objects.mounted(pod)


def images(release):
    return {each["spec"]["containers"][0]["image"] for each in release.replicas()}
