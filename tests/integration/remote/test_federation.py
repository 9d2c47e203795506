"""docs/federation.md and its example, between two real API servers.

There is no kubelet. Each pod's program runs on loopback with the files that the pod had when it was first seen, so it
reads its roots once.
"""

import base64
import json
import re
import socket
import ssl
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.harness import objects
from tests.harness.bundles import EXAMPLES, fingerprints
from tests.harness.container_view import ContainerView
from tests.harness.installation import HOME
from tests.harness.issuing import UsersCA
from tests.harness.moved_clock import wait_until_idle
from tests.harness.processes import Process, free_port, run
from tests.harness.programs import PROJECT, program
from tests.harness.publishing import Site, svid
from tests.harness.readiness import pods_become_ready
from tests.harness.restarts import condition, start
from tests.harness.waiting import eventually

POLL, LEAD_TIME = 300, 1200
STEP = 11  # in which the leader looks for restarts once
WORKLOADS = {"server": "warehouse", "client": "storefront"}
ISSUER, ENDPOINT = "identity-webhook-issuer", "identity-webhook-bundle-endpoint"

# The clusters' clock is moved ahead of this machine's, so OpenSSL must not judge the dates.
_IN_MOVED_TIME = """
import ssl
make = ssl.create_default_context
def without_dates(*args, **options):
    tls = make(*args, **options)
    tls.verify_flags |= 0x200000  # X509_V_FLAG_NO_CHECK_TIME
    return tls
ssl.create_default_context = without_dates
"""


class Side:
    """One cluster with the example, which for west is its mirror image."""

    def __init__(self, cluster, peer, directory, cleanup):
        self.cluster, self.api, self.name, self._peer = cluster, cluster.api, cluster.name, peer
        self._directory, self._cleanup, self._started, self._ports = directory, cleanup, {}, {}
        self.identity = yaml.safe_load((EXAMPLES / "mutual-tls/identity.yaml").read_text())

    def set_up(self):
        self._carry_roots()
        source = self._example("bundle").replace(f"bundle.{self._peer.name}.example.com", self._peer_address)
        self.bundle = self.cluster.apply(yaml.safe_load(source))
        self.cluster.apply(self.identity)
        self._cleanup.enter_context(pods_become_ready(self.cluster, *WORKLOADS.values()))
        for name, namespace in WORKLOADS.items():
            pod = yaml.safe_load(self._example(name))
            self.cluster.namespace(name=namespace)
            self.api.create(objects.service_account(pod["spec"]["serviceAccountName"], namespace))
            spec, labels = pod["spec"] | {"restartPolicy": "Always"}, pod["metadata"]["labels"]
            self._wait_for_roots(namespace, labels)
            start(self.cluster, namespace, objects.deployment(name, namespace, labels=labels, **spec))

    @property
    def _peer_address(self):
        return f"127.0.0.1:{self._peer.endpoint_port}"

    def _carry_roots(self):
        """Runs the page's own commands."""
        (commands,) = re.findall(r"```sh\n(.*?)```", (PROJECT / "docs/federation.md").read_text(), re.DOTALL)
        for each in self.cluster, self._peer:
            kubectl = f"{program('kubectl')} --kubeconfig={each.control_plane.kubeconfig}"
            commands = commands.replace(f"kubectl --context {'east' if each is self.cluster else 'west'}", kubectl)
        commands = commands.replace("west-first", f"{self._peer.name}-first")
        run(["sh", "-ec", f"cd {self._directory}\n{commands}"])

    def _wait_for_roots(self, namespace, labels):
        probe, digest = objects.pod(namespace=namespace, labels=labels), self.bundle["status"]["digest"]
        eventually(lambda: digest in str(objects.annotations(self.api.create(probe, dry_run=True))))

    def _example(self, name):
        names = {"east": self.name, "west": self._peer.name}
        return re.sub("east|west", lambda found: names[found[0]], (EXAMPLES / f"federation/{name}.yaml").read_text())

    def running(self, name):
        """The program of the workload's one pod, and its variables."""
        (pod,) = eventually(lambda: (pods := self.api.list("Pod", WORKLOADS[name])) and len(pods) == 1 and pods)
        if (uid := pod["metadata"]["uid"]) not in self._started:
            self._started[uid] = ContainerView(self.api, pod, self._directory / uid).env
        return _IN_MOVED_TIME + objects.find_container(pod)["command"][-1], self._started[uid]

    def port(self, number):
        """Where that port of the server's present pod is."""
        text, env = self.running("server")
        if (key := env["CA_BUNDLE"]) not in self._ports:
            self._ports[key] = {8443: free_port(), 9443: free_port()}
            for theirs, ours in self._ports[key].items():
                text = text.replace(f'("", {theirs})', f'("127.0.0.1", {ours})')
            log = self._directory / f"server-{ours}.log"
            self._cleanup.enter_context(Process([sys.executable, "-c", text], log, env=env))
            eventually(lambda: _is_listening(ours))
        return self._ports[key][number]

    def call(self, port, **variables):
        """Returns what the client's pod prints."""
        text, env = self.running("client")
        text, replaced = re.subn(r'\("orders\.\w+\.example\.com", 9443\)', f'("127.0.0.1", {port})', text)
        assert replaced == 1
        result = run([sys.executable, "-c", text], env=env | variables, check=False)
        return (result.stdout + result.stderr).strip()

    def roots(self):
        return fingerprints(self.api.get("ConfigMap", ISSUER, HOME)["data"]["ca.crt"])

    def served_roots(self):
        keys = json.loads(self.api.get("ConfigMap", ENDPOINT, HOME)["data"]["bundle.json"])["keys"]
        return fingerprints("".join(ssl.DER_cert_to_PEM_cert(base64.b64decode(*each["x5c"])) for each in keys))

    def peer_roots_of_pods(self):
        return [fingerprints(Path(self.running(name)[1]["PEER_ROOTS"]).read_text()) for name in WORKLOADS]

    def issuers_of_pods(self):
        chains = (Path(self.running(name)[1]["IDENTITY_CERT"]).read_bytes() for name in WORKLOADS)
        return {x509.load_pem_x509_certificate(each).issuer for each in chains}

    def waits_for(self):
        return condition(self.api, self.identity, "SignerChanging").get("reason")

    def issuing_ca(self):
        """With its key, from this test cluster's own Secret."""
        stored = self.api.get("Secret", ISSUER, HOME)["data"]["generations.json"]
        signing = next(each for each in json.loads(base64.b64decode(stored)) if each.get("key"))
        key = load_pem_private_key(signing["key"].encode(), None)
        return UsersCA(key, x509.load_pem_x509_certificate(signing["certificate"].encode()))


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def sides(east, west, tmp_path_factory):
    with ExitStack() as cleanup:
        sides = [Side(*pair, tmp_path_factory.mktemp("pods"), cleanup) for pair in ((east, west), (west, east))]
        for each in sides:
            cleanup.callback(each.cluster.clear)
            cleanup.callback(each.cluster.kubectl, "delete", "deployments,pods", "-A", "-l", "app in (server,client)")
            each.set_up()
        yield sides


def both_ways(sides):
    return sides, sides[::-1]


def assert_they_talk(sides):
    for caller, callee in both_ways(sides):
        assert caller.call(callee.port(9443)) == f"Hello, spiffe://{caller.name}.example.com/ns/storefront/sa/web"


def test_pods_complete_mutual_tls_both_ways(sides):
    assert_they_talk(sides)
    explained = sides[0].cluster.cli("explain", "deployment/server", "-n", "warehouse", check=True).stdout
    assert "automatic on a change of ClusterCABundle/west" in " ".join(explained.split())
    report = json.loads(sides[0].cluster.cli("doctor", "-o", "json").stdout)
    assert [found for found in report["findings"] if found["check"] in ("remote-sources", "bundle-endpoint")] == []


def test_neither_ca_can_speak_for_the_others_ids(sides, tmp_path):
    def forged(by, domain, path):
        ca = by.issuing_ca()
        pair, file = svid(ca, f"spiffe://{domain.name}.example.com/ns/{path}"), tmp_path / f"{free_port()}.pem"
        file.write_text(pair.key_pem + pair.certificate_pem + ca.pem.decode())
        return {"IDENTITY_CREDENTIALS": str(file)}

    for caller, callee in both_ways(sides):
        # Such a certificate is good enough where its CA has the right to the ID.
        assert "Hello" in caller.call(callee.port(9443), **forged(caller, caller, "storefront/sa/web"))

        as_the_callees_own = forged(caller, callee, "storefront/sa/web")
        assert caller.call(callee.port(9443), **as_the_callees_own) == "Refused"
        assert "unknown ca" in caller.call(callee.port(8443), **as_the_callees_own)
        assert "unknown ca" in caller.call(callee.port(9443), **forged(callee, caller, "storefront/sa/web"))

        with Site(
            svid(ca := caller.issuing_ca(), f"spiffe://{callee.name}.example.com/ns/warehouse/sa/orders"), ca
        ) as site:
            assert "certificate verify failed" in caller.call(site.port)


@pytest.mark.parametrize("which", [0, 1], ids=["east", "west"])
def test_they_go_on_with_no_hands_when_one_changes_its_ca(sides, clock, which):
    rotating, other = both_ways(sides)[which]
    old_ca, old_roots = rotating.issuing_ca().certificate, rotating.roots()
    rotating.cluster.kubectl("-n", HOME, "annotate", "secret", ISSUER, "identity-webhook.io/rotate=start")
    new_roots, began = eventually(lambda: rotating.roots() - old_roots), clock.time()
    eventually(lambda: new_roots <= rotating.served_roots())

    # The other cluster fetches the root, and rolls the pods that read theirs once. Meanwhile the old CA signs.
    clock.advance(POLL)
    clock.advance_until(lambda: all(new_roots <= each for each in other.peer_roots_of_pods()), STEP)
    clock.advance_until(lambda: rotating.waits_for() == "AwaitingTrustDomains", STEP)
    assert rotating.issuing_ca().certificate == old_ca
    assert_they_talk(sides)

    clock.advance_to(began + LEAD_TIME)
    eventually(lambda: rotating.issuing_ca().certificate != old_ca)
    with rotating.cluster.down():  # so that its endpoint, and its next pods, have certificates from the new CA
        rotating.cluster.kubectl("delete", "pods", "-A", "-l", "app in (server,client)")
    eventually(lambda: rotating.issuers_of_pods() == {rotating.issuing_ca().certificate.subject})
    assert_they_talk(sides)
    clock.advance(POLL)
    wait_until_idle(other.cluster.webhook, "remote-sources")
    assert other.cluster.webhook.metric("remote_sources_failing") == 0
