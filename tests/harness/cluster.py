"""A one-node cluster that runs pods. It lives inside the sandbox, and has no cluster DNS."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tests.harness import images, sandbox
from tests.harness.api import Api, Object
from tests.harness.certificates import Authority
from tests.harness.control_plane import SERVICE_NETWORK, Administrator, ControlPlane
from tests.harness.processes import Process, run
from tests.harness.waiting import eventually

POD_NETWORK = "10.244.0.0/24"
CNI_PLUGINS = Path("/usr/lib/cni")
CONTAINERD_SOCKET = Path("/run/containerd/containerd.sock")

CONTAINERD_CONFIG = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # It would write to /opt.

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause_image}"
restrict_oom_score_adj = true  # Lowering the score takes CAP_SYS_RESOURCE, which root in a container may lack.
disable_apparmor = true
cni = {{ bin_dir = "{cni_plugins}", conf_dir = "{directory}" }}
"""
BRIDGE = {
    "type": "bridge",
    "bridge": "cni0",
    "isDefaultGateway": True,
    "hairpinMode": True,
    "ipam": {"type": "host-local", "subnet": POD_NETWORK},
}


class Cluster:
    """A cluster that runs pods, and the images that it holds."""

    webhook_image: str
    python_image: str

    def __init__(self, control_plane: Administrator) -> None:
        self.control_plane = control_plane
        self.directory, self.kubectl, self.helm = control_plane.directory, control_plane.kubectl, control_plane.helm

    @property
    def api(self) -> Api:
        return self.control_plane.api

    def ready_pod(self, name: str, namespace: str | None = None, timeout: float = 120) -> Object:
        """Wait until a pod is Ready, and return it."""

        def ready() -> Object:
            pod = self.api.get("Pod", name, namespace)
            assert is_ready(pod), f"Pod {name} is not Ready: {json.dumps(pod['status'], indent=2)}"
            return pod

        return eventually(ready, timeout)


class Node(Cluster):
    """A context manager, for use once in each sandbox. Nothing can be pulled: use `imagePullPolicy: Never`."""

    name = sandbox.HOSTNAME
    address = sandbox.ADDRESS
    webhook_image = images.WEBHOOK_IMAGE
    python_image = images.PYTHON_IMAGE
    busybox_image = images.BUSYBOX_IMAGE

    def __init__(self, state: Path) -> None:
        self._state = state
        # As in an old cluster. The image's Python 3.13 refuses such a CA by default, and the webhook must not.
        authority = Authority("kubernetes", key_identifiers=False)
        super().__init__(ControlPlane(state / "cluster", address=self.address, authority=authority))

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.enter_context(self._start_containerd())
            cleanup.enter_context(self.control_plane)
            self._start_kubernetes()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def import_image(self, archive: Path) -> None:
        _ctr("images", "import", archive)

    def send_signal(self, pod: Object, name: str) -> None:
        """Signal the pod's first container. `kubectl exec` can neither kill nor stop process 1."""
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        _ctr("tasks", "kill", f"--signal={name}", container)

    def restart_kubelet(self, *flags: str) -> None:
        """The containers keep running. Their logs and `exec` are away for a moment."""
        self._kubelet.kill()
        self._start_kubelet(*flags)

    def _start_containerd(self) -> Process:
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [BRIDGE]}
        (self.directory / "cni").mkdir()
        (self.directory / "cni/pods.conflist").write_text(json.dumps(network))
        config = self.directory / "containerd.toml"
        config.write_text(
            CONTAINERD_CONFIG.format(
                pause_image=self.busybox_image, cni_plugins=CNI_PLUGINS, directory=self.directory / "cni"
            )
        )
        containerd = Process(["containerd", f"--config={config}"], self.directory / "containerd.log")
        containerd.wait_until(CONTAINERD_SOCKET.exists)
        # Before kubelet starts, or containerd would try to pull the pause image.
        for archive in sorted(self._state.glob("*.tar")):
            self.import_image(archive)
        return containerd

    def _start_kubernetes(self) -> None:
        start, kubeconfig = self.control_plane.start, self.control_plane.user_kubeconfig
        start(
            "kube-scheduler",
            f"--kubeconfig={kubeconfig('system:kube-scheduler')}",
            "--leader-elect=false",
            "--secure-port=0",
        )
        self._start_kubelet()
        self._kubelet.wait_until(lambda: self.api.find("Node", self.name))
        proxy = start(
            "kube-proxy",
            f"--kubeconfig={kubeconfig('system:kube-proxy')}",
            f"--cluster-cidr={POD_NETWORK}",
            "--conntrack-max-per-core=0",  # That limit is machine-wide.
        )
        proxy.wait_until(_api_service_answers)
        self._kubelet.wait_until(self._takes_pods)

    def _start_kubelet(self, *flags: str) -> None:
        self._kubelet = self.control_plane.start(
            "kubelet",
            f"--kubeconfig={self.control_plane.user_kubeconfig(f'system:node:{self.name}', 'system:nodes')}",
            f"--config={self._write_kubelet_config()}",
            f"--node-ip={self.address}",
            *flags,
        )

    def _write_kubelet_config(self) -> Path:
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": self.address,
            "authentication": {"x509": {"clientCAFile": str(self.control_plane.ca_file)}},
            "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
            "cgroupDriver": "cgroupfs",
            "failSwapOn": False,
            "featureGates": self.control_plane.feature_gates,
            "volumePluginDir": str(self.directory / "flex"),
            # However full the disk is, evict no pod and delete no image: none could be pulled again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
        }
        path = self.directory / "kubelet.json"
        path.write_text(json.dumps(config))
        return path

    def _takes_pods(self) -> bool:
        node = self.api.get("Node", self.name)
        return is_ready(node) and not node["spec"].get("taints")


def is_ready(obj: Object) -> bool:
    return any(c["type"] == "Ready" and c["status"] == "True" for c in obj["status"].get("conditions", []))


def _api_service_answers() -> bool:
    with socket.socket() as probe:
        probe.settimeout(0.3)
        return probe.connect_ex((str(SERVICE_NETWORK[1]), 443)) == 0


def _ctr(*args: object) -> None:
    run(["ctr", f"--address={CONTAINERD_SOCKET}", "--namespace=k8s.io", *args])
