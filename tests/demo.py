"""`make demo`: one pod, created through a real API server with and without the label. Then mutual TLS."""

import difflib
import json
import tempfile
from pathlib import Path

import yaml
from rich.console import Console
from rich.text import Text

from tests.harness import objects
from tests.harness.certificates import Authority
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import HOME, INJECT, Installation
from tests.harness.mutual_tls_example import FOLDER, apply_example, serving

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}}
POD["spec"] = {"automountServiceAccountToken": False, "containers": [{"name": "app", "image": "web"}]}

console = Console(highlight=False, markup=False, soft_wrap=True)


def main():
    step("Starting etcd, kube-apiserver and the webhook")
    with (
        tempfile.TemporaryDirectory() as directory,
        ControlPlane(Path(directory)) as control_plane,
        Installation(control_plane, values={"issuer": {"enabled": True}}) as cluster,
    ):
        step(f'Creating namespaces "plain", and "shop" with the label {INJECT}=enabled')
        cluster.namespace(None, name="plain")
        cluster.namespace("enabled", name="shop")
        configure(cluster)
        step("Creating the same pod in both with kubectl. This is how they came back:")
        show_difference(*(create_pod(cluster, namespace) for namespace in ("plain", "shop")))
        show_mutual_tls(cluster, Path(directory))
        step("Cleaning up")


def step(words):
    console.print(f"\n==> {words}", style="bold")


def configure(cluster):
    cluster.api.create(objects.secret("corp-ca", HOME, {"ca.crt": Authority("Corp Root CA").pem}))
    sources = [{"secret": {"name": "corp-ca", "key": "ca.crt"}}]
    resources = [
        objects.resource("ClusterCABundle", "corp", podSelector={}, usage="Trust", system=True, sources=sources),
        objects.resource("Identity", "client", "shop", podSelector={}, certificate={"secret": {"name": "client-tls"}}),
    ]
    step("Applying a CA bundle and an identity")
    console.print(yaml.safe_dump_all(resources, sort_keys=False), style="dim", end="")
    for resource in resources:
        cluster.apply(resource)


def create_pod(cluster, namespace):
    result = cluster.kubectl("create", "-n", namespace, "-f", "-", "-o", "json", input=json.dumps(POD))
    spec = json.loads(result.stdout)["spec"]
    shown = {field: spec[field] for field in ("containers", "volumes") if field in spec}
    return yaml.safe_dump(shown, width=200).splitlines()


def show_difference(plain, injected):
    assert plain != injected, "The pod was not injected."
    for line in difflib.unified_diff(plain, injected, "plain/web", "shop/web", lineterm="", n=99):
        console.print(Text(line, style={"+": "green", "-": "red", "@": "cyan"}.get(line[0], "")))


def show_mutual_tls(cluster, directory):
    step("Applying manifests/examples/mutual-tls: this identity, a server and a client")
    console.print((FOLDER / "identity.yaml").read_text(), style="dim", end="")
    server, client = apply_example(cluster)
    step("The built-in issuer gave each ServiceAccount a certificate")
    for pod in (server["metadata"], client["metadata"]):
        explained = cluster.cli("explain", pod["name"], "-n", pod["namespace"], "-o", "json", check=True)
        certificate = json.loads(explained.stdout)["certificate"]
        console.print(f"{certificate['spiffeId']}  serves as {certificate['dnsNames'][0]}")
    step("Running both programs here, with only their pods' files and variables. The server answers:")
    with serving(cluster, server, directory) as call:
        result = call(client)
    assert result.returncode == 0, result.stderr
    console.print(result.stdout, style="green", end="")


if __name__ == "__main__":
    main()
