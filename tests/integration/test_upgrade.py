"""What a release stored opens whole in today's code.

The release's own code, from git's history, stores it. Both run as local processes on a real API server, and are driven
only through the API and the command line.
"""

import base64
import json

import pytest
from cryptography import x509

from tests.harness import objects
from tests.harness.bundles import bundle, copy_name, copy_of, history_name, inline, wait_for_copy
from tests.harness.certificates import Authority
from tests.harness.control_plane import ControlPlane
from tests.harness.identities import asking_for, only
from tests.harness.installation import HOME, KINDS, NAME, Installation
from tests.harness.issuing import names_in
from tests.harness.previous_release import FIRST, PREVIOUS
from tests.harness.readiness import pods_become_ready
from tests.harness.restarts import condition, events, journal, restarts
from tests.harness.rollouts import current, wait_for_pods
from tests.harness.stored import losses, stored
from tests.harness.waiting import eventually
from tests.harness.workloads import workload
from tests.integration.issuer.issued import ledger_of, secret_of
from webhook.resources.names import account_secret

VALUES = {"restarts": {"enabled": True, "quietSeconds": 1, "concurrent": 5}, "issuer": {"enabled": True}}
RETIRED, PRESENT, NEXT, PARTNER = (Authority(name, days=365) for name in ("retired", "present", "next", "partner"))
ASKING = {"annotations": asking_for("cluster/hub", "vault")}
LEDGER, JOURNAL = f"{NAME}-issuer-ledger-", f"{NAME}-restarts-"

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def control_plane(tmp_path):
    with ControlPlane(tmp_path) as control_plane:
        yield control_plane


def test_what_the_previous_release_stored_opens_whole(control_plane):
    api = control_plane.api
    with Installation(control_plane, values=VALUES, chart=PREVIOUS.chart, command=PREVIOUS.command) as old:
        shop, bank = old.namespace(grant=True), old.namespace()
        mtls = {"podSelector": {}, "purpose": "mtls", "restart": "OnChange", "certificate": {"issued": {}}}
        resources = [old.apply(objects.resource("ClusterIdentity", "mtls", namespaceSelector=only(shop), **mtls))]
        resources += store_one_of_each(old, shop, restart="OnChange")
        restart_for_a_rotation(old, shop)
        for each in resources:
            wait_for_pods(api, each, "1/1", "RolledOut")
        undone = undo_a_restart(old, bank)
        account = api.get("ServiceAccount", "default", shop)["metadata"]["uid"]
        eventually(lambda: account in str(api.get("ConfigMap", LEDGER + account[0], HOME)["data"]))
        sources = sources_of_a_new_pod(api, shop)
    before = stored(api, shop, bank)
    assert {kind for kind, *_ in before} == {*KINDS, "ConfigMap", "Secret"}
    assert "generations.json" in before["Secret", HOME, f"{NAME}-issuer"]["data"]
    [issued] = issued_secrets(api, shop)

    with Installation(control_plane, values=VALUES) as new:
        wait_for_a_restart_elsewhere(new)
        api.create(objects.service_account("later", shop))
        pod = eventually(lambda: api.create(objects.pod(namespace=shop, serviceAccountName="later")))
        later = secret_of(new, pod)["data"]
        assert later["ca.crt"] == issued["ca.crt"]
        chain_of(later)[0].verify_directly_issued_by(chain_of(issued)[1])

        # The leader's own notes change their form, and an issued Secret is renewed once as it moves to the new ledger.
        eventually(lambda: account_secret("default") in ledger_of(new, shop))
        renewed = api.get("Secret", account_secret("default"), shop)["data"]
        assert (renewed.keys(), renewed["ca.crt"]) == (issued.keys(), issued["ca.crt"])
        assert names_in(chain_of(renewed)[0]) == names_in(chain_of(issued)[0])
        changing = LEDGER, JOURNAL, account_secret("default")
        lasting = {key: each for key, each in before.items() if not key[2].startswith(changing)}
        assert losses(lasting, stored(api, shop, bank)) == []
        assert (restarts(api, shop), restarts(api, bank)) == ({"web": 1}, {"undone": 2})
        assert condition(api, undone, "RestartFailed")["status"] == "True"
        assert sources <= sources_of_a_new_pod(api, shop)
        assert findings(new, shop) == []

        with pods_become_ready(new, shop):
            rotate(new, shop, NEXT, RETIRED, PRESENT, restart="OnChange")
            eventually(lambda: restarts(api, shop) == {"web": 2}, 60)
        assert new.crashes() == []


def test_what_the_first_release_stored_opens_whole(control_plane):
    api = control_plane.api
    with Installation(control_plane, chart=FIRST.chart, command=FIRST.command) as old:
        shop = old.namespace(grant=True)
        resources = store_one_of_each(old, shop)
        rotate(old, shop, PRESENT, RETIRED)
        api.create(objects.pod("running", shop, **ASKING))
        sources = sources_of_a_new_pod(api, shop)
    before = stored(api, shop)
    assert "pods" not in before["Identity", shop, "vault"]["status"]  # which shows that 0.1 wrote it

    with Installation(control_plane) as new:
        for each in resources:
            wait_for_pods(api, each, "1/1", "RolledOut")
        assert losses(before, stored(api, shop)) == []
        assert sources <= sources_of_a_new_pod(api, shop)
        rotate(new, shop, NEXT, RETIRED, PRESENT)
        assert new.crashes() == []


def test_the_previous_releases_copies_stay_for_their_pods_and_its_idle_keys_go(control_plane):
    api = control_plane.api
    with Installation(control_plane, chart=PREVIOUS.chart, command=PREVIOUS.command) as old:
        shop, idle = old.namespace(grant=True), old.namespace(grant=True)
        _, hub, partner, corp = resources = store_one_of_each(old, shop)
        old.apply(objects.resource("ClusterIdentity", "hub", **hub["spec"] | {"namespaceSelector": only(shop, idle)}))
        api.create(objects.pod("running", shop, **ASKING))
        # From now on nothing is written to this copy.
        old.apply(objects.resource("CABundle", "partner", shop, usage="Mount", secret={"name": "ca"}, podSelector={}))
        assert api.find("Secret", copy_name(hub), idle)

    def copies():
        found = [copy_of(old, partner, shop), copy_of(old, corp, shop), api.find("Secret", copy_name(hub), shop)]
        return [each and (each["metadata"]["uid"], each["data"]) for each in found]

    before = copies()
    with Installation(control_plane) as new:
        eventually(lambda: api.find("Secret", copy_name(hub), idle) is None, 60)
        wait_for_pods(api, hub, "1/1", "RolledOut")
        with new.down():
            for each in resources:
                api.delete(each["kind"], each["metadata"]["name"], each["metadata"].get("namespace"))
            eventually(lambda: api.find("ConfigMap", history_name(corp), HOME) is None, 90)  # by the garbage collector
        assert all(before)
        assert copies() == before
        api.delete("Pod", "running", shop)
        eventually(lambda: not any(copies()), 60)
        assert new.crashes() == []


def store_one_of_each(cluster, shop, **corp):
    """Returns the resources, each of which reaches a pod with ASKING."""
    pair = PARTNER.issue("hub", days=365)
    cluster.api.create(objects.secret("hub", HOME, {"tls.crt": pair.certificate_pem, "tls.key": pair.key_pem}))
    cluster.api.create(objects.config_map("partner", shop, {"ca.crt": PARTNER.pem}))
    hub = {"namespaceSelector": only(shop), "certificate": {"secret": {"name": "hub"}}}
    source = {"configMap": {"name": "partner", "key": "ca.crt"}}
    cluster.apply(objects.resource("Identity", "vault", shop, token={"audience": "edited-below"}))
    return [
        cluster.apply(objects.resource("Identity", "vault", shop, token={"audience": "vault"})),
        cluster.apply(objects.resource("ClusterIdentity", "hub", **hub)),
        cluster.apply(bundle("partner", source, namespace=shop, podSelector={})),
        rotate(cluster, shop, RETIRED, **corp),
    ]


def rotate(cluster, shop, authority, *still_trusted, **spec):
    """Only the bundle's history knows of the CAs in their overlap."""
    spec |= {"usage": "Trust", "java": True, "overlap": "24h", "publicRoots": False, "podSelector": {}}
    corp = cluster.apply(bundle("corp", inline(authority), namespaceSelector=only(shop), **spec))
    wait_for_copy(cluster, corp, shop, authority, *still_trusted)
    cluster.wait_for_digest(corp, shop)
    if still_trusted:
        assert cluster.api.get("ConfigMap", history_name(corp), HOME)
    return corp


def start(cluster, name, namespace, **pod_fields):
    cluster.api.create(workload("Deployment", name, namespace, **pod_fields))
    eventually(lambda: cluster.api.get("Deployment", name, namespace)["status"].get("readyReplicas"))


def restart_for_a_rotation(cluster, shop):
    with pods_become_ready(cluster, shop):
        start(cluster, "web", shop, **ASKING)
        rotate(cluster, shop, PRESENT, RETIRED, restart="OnChange")
        eventually(lambda: journal(cluster.api, shop) == {"web": "Done"}, 60)


def outdate(cluster, name, namespace):
    """Starts a Deployment, and changes the bundle that it has. Returns the bundle once the restart has begun."""
    spec = {"namespace": namespace, "podSelector": {}, "overlap": "0s", "restart": "OnChange"}
    cluster.wait_for_digest(cluster.apply(bundle("own", inline(RETIRED), **spec)), namespace)
    with pods_become_ready(cluster, namespace):
        start(cluster, name, namespace)
    changed = cluster.apply(bundle("own", inline(PRESENT), **spec))
    eventually(lambda: restarts(cluster.api, namespace) == {name: 1}, 60)
    return changed


def undo_a_restart(cluster, namespace):
    """Its pod stays out of date, so only the journal keeps a leader from restarting it again."""
    api, changed = cluster.api, outdate(cluster, "undone", namespace)
    eventually(lambda: events(api, namespace, "Restarted") and len(api.list("Pod", namespace)) == 2)
    cluster.kubectl("-n", namespace, "rollout", "undo", "deployment/undone")
    eventually(lambda: journal(api, namespace) == {"undone": "Failed"} and condition(api, changed, "RestartFailed"))
    eventually(lambda: current(api, changed)["status"]["pods"] == "0/1")
    return changed


def wait_for_a_restart_elsewhere(cluster):
    """By the time that a new change has had its restart, the leader has been through all that was stored."""
    elsewhere = cluster.namespace()
    changed = outdate(cluster, "witness", elsewhere)
    with pods_become_ready(cluster, elsewhere):
        wait_for_pods(cluster.api, changed, "1/1", "RolledOut")


def issued_secrets(api, namespace):
    return [each["data"] for each in api.list("Secret", namespace) if "-issued-" in each["metadata"]["name"]]


def chain_of(data):
    return x509.load_pem_x509_certificates(base64.b64decode(data["tls.crt"]))


def sources_of_a_new_pod(api, namespace):
    """The paths that it mounts, and the generated objects that it names."""
    mounted = objects.mounted(api.create(objects.pod(namespace=namespace, **ASKING), dry_run=True))
    names = {word for word in json.dumps(mounted).split('"') if word.startswith(f"{NAME}-")}
    assert names
    return {*mounted, *(name for name in names if "-issued-" not in name)}


def findings(cluster, namespace):
    return json.loads(cluster.cli("audit", "-n", namespace, "-o", "json").stdout)["findings"]
