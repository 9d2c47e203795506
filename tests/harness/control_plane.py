"""A real etcd, kube-apiserver and kube-controller-manager, for any user. Pods are stored but never run."""

import ipaddress
import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from subprocess import CompletedProcess
from typing import Self

from tests.harness.api import Api, Object
from tests.harness.certificates import Authority, new_key, private_key_pem, public_key_pem
from tests.harness.kubeconfig import write_kubeconfig
from tests.harness.processes import Process, free_port, run
from tests.harness.programs import program

SERVICE_NETWORK = ipaddress.ip_network("10.96.0.0/16")
ISSUER = "https://kubernetes.default.svc"

# For each feature gate, the API that it needs from each Kubernetes version on, oldest first.
GATED_APIS = {
    "MutatingAdmissionPolicy": {
        (1, 32): "admissionregistration.k8s.io/v1alpha1",
        (1, 34): "admissionregistration.k8s.io/v1beta1",
    },
    "ClusterTrustBundle": {(1, 33): "certificates.k8s.io/v1beta1"},
    "ClusterTrustBundleProjection": {(1, 33): "certificates.k8s.io/v1beta1"},
    "PodCertificateRequest": {(1, 34): "certificates.k8s.io/v1alpha1", (1, 35): "certificates.k8s.io/v1beta1"},
}
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata"}],
}


class Administrator:
    """The clients of one cluster. Their settings and caches go in `directory`."""

    directory: Path
    kubeconfig: Path
    url: str
    ca_file: Path
    api: Api

    def kubectl(self, *args: object, input: str | None = None, check: bool = True) -> CompletedProcess[str]:
        return run([program("kubectl"), *args], input=input, check=check, env=self.environment)

    def helm(self, *args: object, version: int = 3, check: bool = True) -> CompletedProcess[str]:
        name = {3: "helm", 4: "helm4"}[version]
        # Neither version reads the other's plugins.
        env = self.environment | {"HELM_PLUGINS": str(self.directory / f"{name}-plugins")}
        return run([program(name), *args], check=check, env=env)

    @property
    def environment(self) -> dict[str, str]:
        """Points a client at this cluster as its administrator, away from the user's own settings and proxies."""
        return {"PATH": os.environ["PATH"], "HOME": str(self.directory), "KUBECONFIG": str(self.kubeconfig)}


class ControlPlane(Administrator):
    """A context manager. Its state and logs go in `directory`.

    Each gate of GATED_APIS is on where the version has it, unless `feature_gates` maps it to False.
    With `real_services`, a webhook is reached through its Service's endpoints. Without a kube-proxy, a call to the
    cluster IP would leave this machine. With `type_checking`, each admission policy gets a status, at a second's cost.
    """

    def __init__(
        self,
        directory: Path,
        *,
        feature_gates: Mapping[str, bool] | None = None,
        audit: bool = False,
        real_services: bool = False,
        type_checking: bool = False,
        authority: Authority | None = None,
        address: str = "127.0.0.1",
    ) -> None:
        assert set(feature_gates or {}) <= set(GATED_APIS), f"The known feature gates are {list(GATED_APIS)}."
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory.absolute()
        self.authority = authority or Authority("kubernetes")
        self.ca_file = self.directory / "ca.crt"
        self.address, self.port = address, free_port()
        self.url = f"https://{address}:{self.port}"
        self.version = _version()
        available = [gate for gate, apis in GATED_APIS.items() if self.version >= min(apis)]
        self.feature_gates = {gate: (feature_gates or {}).get(gate, True) for gate in available}
        self._audit, self._real_services, self._type_checking = audit, real_services, type_checking
        self._audit_events: list[Object] = []
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._write_credentials()
            self.api = Api.from_kubeconfig(self.kubeconfig)
            self._cleanup.callback(self.api.close)
            self._start_etcd()
            self.start_api_server()
            self._start_controller_manager()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def user_kubeconfig(self, user: str, group: str | None = None) -> Path:
        path = self.directory / f"{user.replace(':', '-')}.kubeconfig"
        return write_kubeconfig(path, self.url, self.authority.pem, self.authority.issue(user, organization=group))

    def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        token = self.api.token(namespace, name, seconds=24 * 3600)
        path = self.directory / f"{namespace}_{name}.kubeconfig"
        return write_kubeconfig(path, self.url, self.authority.pem, token, namespace)

    def audit_events(self) -> list[Object]:
        """Every request so far, oldest first. A watch shows when it starts and again when it ends."""
        assert self._audit, "This ControlPlane was made without audit=True."
        *lines, _unfinished = (self.directory / "audit.log").read_bytes().split(b"\n")
        # Tests ask again and again while they wait, and the log grows to many megabytes.
        self._audit_events += map(json.loads, lines[len(self._audit_events) :])
        return list(self._audit_events)

    def start(self, name: str, *args: object) -> Process:
        """Start a Kubernetes program that ends with the control plane."""
        process = Process([program(name), *args], self.directory / f"{name}.log", env={"PATH": os.environ["PATH"]})
        # Killed, since a graceful stop can take a minute and nothing here is worth saving.
        self._cleanup.callback(process.kill)
        return process

    def stop_api_server(self) -> None:
        """As in a crash. Its data and its address are still there for `start_api_server`."""
        self._api_server.kill()

    def stop_controller_manager(self) -> None:
        self._controller_manager.kill()

    def start_api_server(self) -> None:
        self._api_server = self.start(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            f"--service-cluster-ip-range={SERVICE_NETWORK}",
            # A loopback address is not a valid endpoint for the `kubernetes` Service.
            f"--endpoint-reconciler-type={'none' if ipaddress.ip_address(self.address).is_loopback else 'lease'}",
            f"--enable-aggregator-routing={str(self._real_services).lower()}",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
            "--allow-privileged",
            "--kubelet-preferred-address-types=InternalIP",
            f"--runtime-config={self._gated_apis()}",
            self.feature_gates_flag,
            *self._credential_flags(),
            *self._audit_flags(),
        )
        self._api_server.wait_until(lambda: self.api.request("GET", "/readyz"))

    @property
    def feature_gates_flag(self) -> str:
        return "--feature-gates=" + ",".join(f"{gate}={str(on).lower()}" for gate, on in self.feature_gates.items())

    def _gated_apis(self) -> str:
        enabled = [GATED_APIS[gate] for gate, on in self.feature_gates.items() if on]
        return ",".join({f"{apis[max(since for since in apis if since <= self.version)]}=true" for apis in enabled})

    def _write_credentials(self) -> None:
        self.ca_file.write_text(self.authority.pem)
        hosts = ["localhost", self.address, str(SERVICE_NETWORK[1]), "kubernetes.default.svc"]
        # The group lets the same certificate serve as the API server's client certificate for kubelet.
        self.authority.issue("kube-apiserver", hosts=hosts, organization="system:masters").write(self.directory, "api")
        # RSA, because the clouds accept only RS256 tokens.
        key = new_key(rsa=True)
        (self.directory / "tokens.key").touch(mode=0o600)
        (self.directory / "tokens.key").write_text(private_key_pem(key))
        self.service_account_public_key_pem = public_key_pem(key)
        self.kubeconfig = self.user_kubeconfig("admin", "system:masters")

    def _credential_flags(self) -> list[str]:
        return [
            f"--client-ca-file={self.ca_file}",
            f"--tls-cert-file={self.directory}/api.crt",
            f"--tls-private-key-file={self.directory}/api.key",
            f"--kubelet-client-certificate={self.directory}/api.crt",
            f"--kubelet-client-key={self.directory}/api.key",
            f"--service-account-issuer={ISSUER}",
            f"--service-account-key-file={self.directory}/tokens.key",
            f"--service-account-signing-key-file={self.directory}/tokens.key",
        ]

    def _audit_flags(self) -> list[str]:
        if not self._audit:
            return []
        policy = self.directory / "audit-policy.json"
        policy.write_text(json.dumps(AUDIT_POLICY))
        log = [f"--audit-log-path={self.directory}/audit.log", "--audit-log-maxsize=10000"]  # in MB: never rotated
        return [f"--audit-policy-file={policy}", *log]

    def _start_etcd(self) -> None:
        data, peer_url = self.directory / "etcd", f"http://127.0.0.1:{free_port()}"
        self._cleanup.callback(shutil.rmtree, data, ignore_errors=True)
        etcd = self.start(
            "etcd",
            f"--data-dir={data}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
        )
        etcd.wait_until(lambda: "ready to serve client requests" in etcd.log())

    def _start_controller_manager(self) -> None:
        self._controller_manager = self.start(
            "kube-controller-manager",
            f"--kubeconfig={self.user_kubeconfig('system:kube-controller-manager')}",
            f"--controllers=*{'' if self._type_checking else ',-validatingadmissionpolicy-status-controller'}",
            "--use-service-account-credentials",
            f"--service-account-private-key-file={self.directory}/tokens.key",
            f"--root-ca-file={self.ca_file}",
            f"--flex-volume-plugin-dir={self.directory}/flex",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        )
        self._controller_manager.wait_until(
            lambda: self.api.find("ServiceAccount", "default") and self.api.find("ConfigMap", "kube-root-ca.crt")
        )


def _version() -> tuple[int, int]:
    """Major and minor, from the program itself, since KUBEBUILDER_ASSETS may hold any version."""
    major, minor = re.findall(r"\d+", run([program("kube-apiserver"), "--version"]).stdout)[:2]
    return int(major), int(minor)
