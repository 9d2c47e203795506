"""Running pods outlive changes to what they mount, and the rotation in docs/rotating-a-ca.md fails no request."""

import os
import re
import socket
import ssl
import threading
from contextlib import closing, suppress

import pytest
import yaml

from tests.e2e.issuer import is_failed_mount
from tests.e2e.release import PATIENCE, trust
from tests.harness import objects
from tests.harness.bundles import EXAMPLES, copy_of
from tests.harness.certificates import Authority
from tests.harness.cluster import is_ready
from tests.harness.identities import only
from tests.harness.installation import HOME, INJECT
from tests.harness.processes import run
from tests.harness.programs import PROJECT, program
from tests.harness.waiting import eventually
from tests.harness.webhook import COMMAND

pytestmark = pytest.mark.chart("clusterTrustBundles.enabled=true", "restarts.enabled=true", "restarts.quietSeconds=1")

OLD, NEW = Authority("old"), Authority("new")
TRUST_BUNDLES = {"delivery": "ClusterTrustBundle"}
CHANGES = {  # each bundle's fields, before and after
    "opt-out": ({}, {}),
    "file-name": ({}, {"fileName": "roots.pem"}),
    "java": ({"java": True}, {}),
    "to-trust-bundles": ({}, TRUST_BUNDLES),
    "to-copies": (TRUST_BUNDLES, {}),
    "deleted": ({}, {}),
    "deleted-trust-bundles": (TRUST_BUNDLES, TRUST_BUNDLES),
}


def test_a_pod_comes_back_after_kubelet_restarts_and_what_it_mounted_goes_after_it(release):
    api, unused = release.api, release.namespace()
    namespaces = {name: release.namespace() for name in CHANGES}

    def apply(name, authority, fields):
        return release.apply(trust(name, None, authority, namespaceSelector=only(namespaces[name], unused), **fields))

    def held(name):
        """The copy's keys, and whether there are ClusterTrustBundles."""
        copy = copy_of(release, bundles[name], namespaces[name]) or {}
        signers = [each["spec"].get("signerName", "") for each in api.list("ClusterTrustBundle")]
        return sorted([*copy.get("data", ()), *copy.get("binaryData", ())]), any(
            s.endswith(f"/{name}") for s in signers
        )

    bundles = {name: apply(name, OLD, before) for name, (before, _) in CHANGES.items()}
    release.api.create(objects.secret("hub", HOME, {"tls.crt": "certificate", "tls.key": "key"}))
    grant(release, keyed := namespaces["deleted"])
    spec = {"namespaceSelector": only(keyed), "podSelector": {}, "certificate": {"secret": {"name": "hub"}}}
    release.apply(objects.resource("ClusterIdentity", "hub", **spec))
    eventually(lambda: "IDENTITY_KEY" in objects.env(api.create(objects.pod(namespace=keyed), dry_run=True)))
    for name, namespace in namespaces.items():
        release.wait_for_digest(bundles[name], namespace)
        api.create(objects.pod("app", namespace, containers=[release.container()]))
    pods = {name: release.node.ready_pod("app", namespace, PATIENCE) for name, namespace in namespaces.items()}

    assert not any(map(is_failed_mount, api.list("Event", keyed)))

    release.kubectl("label", "namespace", namespaces["opt-out"], f"{INJECT}-")
    for name, (_, after) in CHANGES.items():
        apply(name, NEW, after)
    release.kubectl("delete", "clustercabundle/deleted", "clustercabundle/deleted-trust-bundles", "clusteridentity/hub")
    release.kubectl("-n", keyed, "delete", "rolebinding", "identity-webhook-secrets")
    release.kubectl("label", "namespace", unused, f"{INJECT}-")
    eventually(lambda: not any(copy_of(release, each, unused) for each in bundles.values()), PATIENCE)

    release.node.restart_kubelet()
    for pod in pods.values():
        release.node.send_signal(pod, "SIGKILL")
    for pod in pods.values():
        eventually(lambda pod=pod: has_come_back(api, pod), PATIENCE)
        eventually(
            lambda pod=pod: release.execute(pod, "sh", "-c", 'cat "$SSL_CERT_FILE"', check=False).stdout == NEW.pem,
            PATIENCE,
        )
    release.execute(pods["java"], "test", "-s", "/var/run/identity-webhook/trust/truststore.p12")
    assert release.execute(pods["deleted"], "sh", "-c", 'cat "$IDENTITY_KEY"').stdout == "key"

    for namespace in namespaces.values():
        api.delete("Pod", "app", namespace)
    afterwards = {
        "opt-out": ([], False),
        "file-name": (["roots.pem"], False),
        "java": (["ca.crt"], False),
        "to-trust-bundles": ([], True),
        "to-copies": (["ca.crt"], False),
        "deleted": ([], False),
        "deleted-trust-bundles": ([], False),
    }
    eventually(lambda: {name: held(name) for name in CHANGES} == afterwards, PATIENCE)
    eventually(lambda: api.list("Secret", keyed) == [], PATIENCE)


def grant(release, namespace):
    binding = "identity-webhook-secrets", "--clusterrole=identity-webhook-secrets"
    release.kubectl("-n", namespace, "create", "rolebinding", *binding, f"--serviceaccount={HOME}:identity-webhook")


def has_come_back(api, pod):
    now = api.get("Pod", "app", pod["metadata"]["namespace"])
    return now["status"]["containerStatuses"][0]["restartCount"] and is_ready(now)


# It reads its roots once, and reports each request by a datagram, since its log goes with its pod.
CLIENT = """
import signal, socket, ssl, sys, threading
address, tls, stop = (sys.argv[1], int(sys.argv[2])), ssl.create_default_context(), threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())
while not stop.wait(0.2):
    try:
        with tls.wrap_socket(socket.create_connection(address, 60), server_hostname="site.example") as connection:
            outcome = connection.recv(16).decode()
    except OSError as error:
        outcome = type(error).__name__
    socket.socket(type=socket.SOCK_DGRAM).sendto(f"{socket.gethostname()} {outcome}".encode(), address)
"""


class Server:
    """On the node's own address. It answers with the name of its CA."""

    def __init__(self, address, directory):
        self._directory, self.requests = directory, []  # each as the pod and the outcome
        self._listener, self._reports = socket.create_server((address, 0)), socket.socket(type=socket.SOCK_DGRAM)
        self.address = self._listener.getsockname()
        self._reports.bind(self.address)
        self.use("old", OLD)
        for work in self._answer, self._listen:
            threading.Thread(target=self._until_closed, args=[work], daemon=True).start()

    def use(self, name, authority):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*authority.issue("site", hosts=["site.example"]).write(self._directory))
        self._serving = name, tls

    def wait_for(self, outcome, pods):
        """Until that many pods have had it, from now on."""
        start = len(self.requests)
        eventually(lambda: len({pod for pod, each in self.requests[start:] if each == outcome}) >= pods, PATIENCE)

    def close(self):
        self._listener.close()
        self._reports.close()

    def _until_closed(self, work):
        while self._listener.fileno() >= 0:
            with suppress(OSError):
                work()

    def _answer(self):
        accepted, (name, tls) = self._listener.accept()[0], self._serving
        with tls.wrap_socket(accepted, server_side=True) as connection:
            connection.sendall(name.encode())

    def _listen(self):
        self.requests.append(self._reports.recv(256).decode().split())


def test_the_documented_rotation_fails_no_request(release, tmp_path, report):
    page = (PROJECT / "docs/rotating-a-ca.md").read_text().partition("## If a wait")[0]
    prepare, add, remove = re.findall(r"^```sh\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    path = os.pathsep.join(map(str, (COMMAND.parent, program("kubectl").parent, os.environ["PATH"])))
    env = release.control_plane.environment | {"PATH": path, "LANG": "C.UTF-8"}

    def follow(commands):
        run(
            ["sh", "-ec", f'cd "$0"\n{commands.replace("=2h", f"={PATIENCE}s")}', tmp_path],
            env=env,
        )

    for name, authority in {"old": OLD, "new": NEW}.items():
        (tmp_path / f"{name}.crt").write_text(authority.pem)
    release.kubectl("-n", HOME, "create", "configmap", "corporate-ca", f"--from-file=ca.crt={tmp_path}/old.crt")
    example = yaml.safe_load((EXAMPLES / "corporate-ca/bundle.yaml").read_text())
    del example["spec"]["overlap"]
    namespaces = release.namespace(), release.namespace()
    example["spec"]["namespaceSelector"] = only(*namespaces)
    corporate = release.apply(example)

    with closing(Server(release.node.address, tmp_path)) as server:
        client = release.container(command=["python", "-c", CLIENT, *map(str, server.address)])
        for namespace in namespaces:
            release.wait_for_digest(corporate, namespace)
            release.api.create(objects.deployment("client", namespace, containers=[client]))
        server.wait_for("old", 2)
        follow(prepare)
        follow(add)
        server.use("new", NEW)
        server.wait_for("new", 2)
        follow(remove)
        server.wait_for("new", 2)
        requests = list(server.requests)
        assert {outcome for _, outcome in requests} == {"old", "new"}
        assert len({pod for pod, _ in requests}) == 6  # each workload restarted once for each edit

        server.use("old", OLD)
        server.wait_for("SSLCertVerificationError", 2)
    report(f"none of {len(requests)} requests failed")
