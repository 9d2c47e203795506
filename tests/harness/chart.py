"""Rendering the chart, and installing it with either Helm."""

import base64
import json
from functools import cache
from pathlib import Path
from subprocess import CompletedProcess

import yaml

from tests.harness.api import Api, Object
from tests.harness.certificates import Authority
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import NAME
from tests.harness.processes import run
from tests.harness.programs import PROJECT, program

MANIFESTS = PROJECT / "manifests"
CHART = MANIFESTS / "chart"
REGISTRATION = "MutatingWebhookConfiguration"
CA_PEM = Authority("serving").pem
OWN_CERTIFICATE = ("servingCertificate.mode=secret", f"servingCertificate.caBundle={CA_PEM}")
OPERATOR_OPTIONS = ("servingCertificate.mode=certManager", "serviceMonitor.enabled=true", "prometheusRule.enabled=true")
BUILT_IN_OPTIONS = (
    "fastRotation.enabled=true",
    "issuer.enabled=true",
    "networkPolicy.enabled=true",
    "dashboard.enabled=true",
    "excludeNamespaces={legacy,kube-system}",
    "secretNamespaces={default}",
    "image.pullSecrets={registry}",
)


def flags(values: tuple[str, ...]) -> list[str]:
    return [f"--set={value}" for value in values]


def template(*values: str, check: bool = True) -> CompletedProcess[str]:
    return run([program("helm"), "template", "release", CHART, "--namespace=platform", *flags(values)], check=check)


@cache
def render(*values: str) -> list[Object]:
    """Without the CRDs, which are slow to parse."""
    return [obj for obj in yaml.load_all(template("crds.install=false", *values).stdout, yaml.CSafeLoader) if obj]


class Helm:
    """One major version of Helm, and the release that it manages."""

    def __init__(self, cluster: ControlPlane, version: int) -> None:
        self.cluster, self.version = cluster, version

    def __call__(self, command: str, *args: object, check: bool = True) -> CompletedProcess[str]:
        return self.cluster.helm(command, NAME, *args, f"--namespace={NAME}", version=self.version, check=check)

    def install(
        self, *values: str, options: tuple[str, ...] = (), chart: Path = CHART, check: bool = True
    ) -> CompletedProcess[str]:
        """Or upgrade. The CRDs are slow to apply, so they are left out unless `values` asks for them."""
        always = "--install", "--reset-values", "--create-namespace", "--set=crds.install=false"
        return self("upgrade", chart, *always, *options, *flags(values), check=check)

    def kustomize(self, kustomization: Object) -> str:
        """The option that passes the rendered chart through that kustomization."""
        directory = self.cluster.directory / "helm4-plugins/kustomize"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "kustomization.yaml").write_text(json.dumps(kustomization | {"resources": ["chart.yaml"]}))
        script = directory / "run"
        script.write_text(f'#!/bin/sh\ncd "{directory}" && cat >chart.yaml && "{program("kubectl")}" kustomize\n')
        script.chmod(0o755)
        if self.version == 3:
            return f"--post-renderer={script}"
        # Helm 4 runs only plugins.
        plugin = {"apiVersion": "v1", "name": "kustomize", "version": "1.0.0", "type": "postrenderer/v1"}
        runtime = {"runtime": "subprocess", "runtimeConfig": {"platformCommand": [{"command": str(script)}]}}
        (directory / "plugin.yaml").write_text(json.dumps(plugin | runtime))
        return "--post-renderer=kustomize"


def ca_bundles(api: Api) -> set[str]:
    webhooks = api.get(REGISTRATION, NAME)["webhooks"]
    return {base64.b64decode(each["clientConfig"].get("caBundle", "")).decode() for each in webhooks}


def replace_registration(api: Api, registration: Object, manager: str) -> None:
    """As a controller that has a field manager of its own."""
    api.request("PUT", api.path(REGISTRATION, NAME), registration, params={"fieldManager": manager})


def set_ca_bundle(api: Api, pem: str) -> None:
    """As cert-manager's CA injector does."""
    registration = api.get(REGISTRATION, NAME)
    for webhook in registration["webhooks"]:
        webhook["clientConfig"]["caBundle"] = base64.b64encode(pem.encode()).decode()
    replace_registration(api, registration, "cainjector")


def enforce_like_aks(api: Api) -> None:
    """What AKS's admissions enforcer does to a registration that has not opted out."""
    registration = api.get(REGISTRATION, NAME)
    if registration["metadata"].get("annotations", {}).get("admissions.enforcer/disabled") != "true":
        not_theirs = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}
        for webhook in registration["webhooks"]:
            webhook["namespaceSelector"]["matchExpressions"].append(not_theirs)
        replace_registration(api, registration, "admissionsenforcer")
