"""Pods that talk with issued certificates, and the means to let the issuer's time pass."""

import base64
import json
import time
from datetime import datetime
from pathlib import Path

from cryptography import x509

from tests.e2e.release import PATIENCE, RESTRICTED
from tests.harness import objects
from tests.harness.installation import HOME, NAME
from tests.harness.waiting import eventually

ISSUER = f"{NAME}-issuer"
PEER = Path(__file__).with_name("peer.py").read_text()


class Peer:
    """A running pod of peer.py."""

    def __init__(self, release, name, namespace, account, *args, **container):
        self._api, self.name, self.namespace = release.api, name, namespace
        containers = [release.container(command=["python", "-c", PEER, *args], **container)]
        self.pod = release.run(
            name, namespace, containers=containers, serviceAccountName=account, terminationGracePeriodSeconds=0
        )

    def handshakes(self):
        """All that a caller has tried so far, and at least one."""
        path = self._api.path("Pod", self.name, self.namespace) + "/log"
        lines = eventually(lambda: self._api.request("GET", path).split("\n")[:-1], PATIENCE)
        assert all(line.startswith("{") for line in lines), "\n".join(lines[-20:])
        return [json.loads(line) for line in lines]

    def latest(self):
        return self.handshakes()[-1]

    def failures(self):
        return [each["error"] for each in self.handshakes() if "error" in each]

    def failed_mounts(self):
        def events():
            every = self._api.list("Event", self.namespace)
            own = [each for each in every if each["involvedObject"]["name"] == self.name]
            return any(each["reason"] == "Started" for each in own) and own  # kubelet sends them in order

        return [each["message"] for each in eventually(events) if each["reason"] == "FailedMount"]

    def touch(self):
        """kubelet then refreshes its files at once, and not in a minute or so."""
        self._api.patch("Pod", self.name, self.namespace, {"metadata": {"annotations": {"touched": str(time.time())}}})


class Pair:
    """A server and its caller in two new namespaces, which get certificates by that one delivery."""

    def __init__(self, release, delivery):
        self._release, self.delivery, label = release, delivery, {"delivery": delivery}
        spec = {"namespaceSelector": {"matchLabels": label}, "certificate": {"issued": {"delivery": delivery}}}
        release.apply(objects.resource("ClusterIdentity", delivery.lower(), podSelector={}, **spec))
        self.namespaces = [release.namespace(labels=RESTRICTED | label) for _ in range(2)]
        probe = {"tcpSocket": {"port": 8443}, "periodSeconds": 1}
        self.server = self._start("web", self.namespaces[0], "web", "serve", readinessProbe=probe)
        self.caller = self.another_caller("caller")

    def another_caller(self, name, *args, account="shop", dials=None):
        address, dials = self.server.pod["status"]["podIP"], dials or f"web.{self.server.namespace}.svc"
        return self._start(name, self.namespaces[1], account, "call", address, dials, *args)

    def wait_for_renewal(self, before, issuer):
        """Until both ends show another certificate than in the handshake `before`, signed by that CA."""

        def renewed():
            self.server.touch()
            self.caller.touch()
            time.sleep(1)
            latest = self.caller.latest()
            assert "error" not in latest, latest
            for end in ("server", "caller"):
                assert latest[end]["serial"] != before[end]["serial"], (self.delivery, end)
                assert latest[end]["issuer"] == issuer, (self.delivery, end, latest[end])
            return True

        eventually(renewed, PATIENCE)

    def _start(self, name, namespace, account, *args, **container):
        """A new ServiceAccount gets no head start on its pod."""
        self._release.api.apply(objects.service_account(account, namespace))
        return Peer(self._release, name, namespace, account, *args, **container)


class Issuer:
    """What the issuer has stored. Moving those times back is as if time had passed."""

    def __init__(self, release):
        self._release, self._api = release, release.api

    def signing_ca(self):
        signing = next(each for each in self._read()[1] if "key" in each)
        (name,) = x509.load_pem_x509_certificate(signing["certificate"].encode()).subject
        return name.value

    def roots(self):
        return self._api.get("ConfigMap", ISSUER, HOME)["data"]["ca.crt"].count("BEGIN CERTIFICATE")

    def age_generations(self, by):
        def age():
            secret, generations = self._read()
            assert all("publishedAt" in each for each in generations)
            for each in generations:
                each["publishedAt"] = (datetime.fromisoformat(each["publishedAt"]) - by).isoformat()
            secret["data"]["generations.json"] = base64.b64encode(json.dumps(generations).encode()).decode()
            return self._api.request("PUT", self._api.path("Secret", ISSUER, HOME), secret)

        eventually(age)

    def age_secrets(self, namespaces, by):
        """Only the next leader will notice, since the ledger is read when a term begins."""
        accounts = {each["metadata"]["uid"] for name in namespaces for each in self._api.list("ServiceAccount", name)}
        eventually(lambda: accounts <= {uid for entries in self._ledger().values() for uid in entries})
        seconds = int(by.total_seconds())
        for name, entries in self._ledger().items():
            aged = {uid: [start - seconds, end - seconds, inputs] for uid, (start, end, inputs, *_) in entries.items()}
            self._api.patch("ConfigMap", name, HOME, {"data": {"issued.json": json.dumps(aged)}})

    def replace_leader(self):
        old = eventually(self._leader)
        self._api.delete("Pod", old, HOME)
        eventually(lambda: self._leader() not in ("", old), PATIENCE)
        self._release.wait_until_healthy()

    def _leader(self):
        return self._api.get("Lease", NAME, HOME)["spec"].get("holderIdentity", "").partition("_")[0]

    def _read(self):
        secret = self._api.get("Secret", ISSUER, HOME)
        return secret, json.loads(base64.b64decode(secret["data"]["generations.json"]))

    def _ledger(self):
        by_name = {each["metadata"]["name"]: each for each in self._api.list("ConfigMap", HOME)}
        return {name: json.loads(each["data"]["issued.json"]) for name, each in by_name.items() if "-ledger-" in name}
