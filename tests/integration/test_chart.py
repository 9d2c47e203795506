"""The chart and the manifests generated from it: what they render, and what a real API server makes of them.

No webhook runs here, so the cluster behaves as it does while every replica is down.
"""

import base64
import itertools
import re
import shutil
import ssl
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from subprocess import CompletedProcess

import pytest
import yaml
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from tests.harness.api import Api, ApiError, Object
from tests.harness.certificates import Authority
from tests.harness.control_plane import ControlPlane
from tests.harness.processes import run
from tests.harness.programs import PROJECT, program
from tests.harness.waiting import eventually
from webhook import __version__

NAME = "identity-webhook"
INJECT = "identity-webhook.io/inject"
MANIFESTS = PROJECT / "manifests"
CHART = MANIFESTS / "chart"
REGISTRATION = "MutatingWebhookConfiguration"
SERIAL = itertools.count()
CA_PEM = Authority("serving").pem
OWN_CERTIFICATE = ("servingCertificate.mode=secret", f"servingCertificate.caBundle={CA_PEM}")
OPERATOR_OPTIONS = ("servingCertificate.mode=certManager", "serviceMonitor.enabled=true", "prometheusRule.enabled=true")
BUILT_IN_OPTIONS = (
    "fastRotation.enabled=true",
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
    return [obj for obj in yaml.safe_load_all(template("crds.install=false", *values).stdout) if obj]


def one(kind: str, *values: str) -> Object:
    (found,) = [obj for obj in render(*values) if obj["kind"] == kind]
    return found


def pod_spec(*values: str) -> Object:
    return one("Deployment", *values)["spec"]["template"]["spec"]


def container(*values: str) -> Object:
    return pod_spec(*values)["containers"][0]


class TestRendering:
    @pytest.mark.parametrize("values", [(), BUILT_IN_OPTIONS + OPERATOR_OPTIONS], ids=["defaults", "options"])
    def test_lint_passes(self, values: tuple[str, ...]) -> None:
        assert "0 chart(s) failed" in run([program("helm"), "lint", "--strict", CHART, *flags(values)]).stdout

    def test_generated_files_are_up_to_date(self, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.chdir(PROJECT)
        result = run([sys.executable, "-m", "manifests.generate", "--check"], check=False)
        assert result.returncode == 0, result.stderr

    def test_two_renders_are_identical_and_hold_no_key(self) -> None:
        first = template().stdout
        assert first == template().stdout
        assert not re.search(r"^kind: Secret$|caBundle:|PRIVATE KEY|helm.sh/hook", first, re.MULTILINE)

    def test_nothing_looks_like_a_generated_object(self) -> None:
        assert f"managed-by: {NAME}" not in template(*BUILT_IN_OPTIONS, *OPERATOR_OPTIONS).stdout

    def test_every_value_is_documented(self) -> None:
        page = (PROJECT / "docs/install.md").read_text()
        values = yaml.safe_load((CHART / "values.yaml").read_text())
        assert [key for key in values if not re.search(f"`{key}[`.]", page)] == []

    @pytest.mark.parametrize(
        ("value", "named"),
        [
            ("replica=3", "replica"),
            ("replicas=0", "replicas"),
            ("fastRotation=true", "fastRotation"),
            ("fastRotation.podsPerSecond=0", "podsPerSecond"),
            ("secretNamespaces=shop", "secretNamespaces"),
            ("secretNamespaces={*}", "secretNamespaces"),
            ("secretNamespaces={shop,shop}", "secretNamespaces"),
            ("excludeNamespaces={Shop}", "excludeNamespaces"),
            ("cloudAnnotations={ibm}", "cloudAnnotations"),
            ("azure.cloud=Germany", "cloud"),
            ("image.repository=example.com/webhook:1.0", "repository"),
            ("image.digest=abc", "digest"),
            ("logLevel=trace", "logLevel"),
            ("timeoutSeconds=3", "timeoutSeconds"),
            ("ports.webhook=443", "webhook"),
            ("ports.webhook=8080", "must differ"),
            ("servingCertificate.mode=secret", "caBundle"),
            ("servingCertificate.caBundle=-----BEGIN CERTIFICATE-----", "caBundle"),
            ("servingCertificate.secretName=identity-webhook-tls", "secretName"),
            (
                "servingCertificate.mode=secret,servingCertificate.caBundle=-----BEGIN CERTIFICATE----- PRIVATE KEY",
                "caB",
            ),
        ],
    )
    def test_a_bad_value_is_refused(self, value: str, named: str) -> None:
        result = template(value, check=False)
        assert result.returncode == 1
        assert named in result.stderr


class TestOptions:
    def test_the_defaults_survive_the_loss_of_a_replica(self) -> None:
        deployment = one("Deployment")["spec"]
        assert (deployment["replicas"], deployment["strategy"]["rollingUpdate"]["maxUnavailable"]) == (2, 0)
        assert one("PodDisruptionBudget")["spec"]["selector"] == deployment["selector"]
        assert one("Service")["spec"]["selector"] == deployment["selector"]["matchLabels"]
        assert pod_spec()["topologySpreadConstraints"][0]["topologyKey"] == "kubernetes.io/hostname"
        assert pod_spec()["priorityClassName"] == one("PriorityClass")["metadata"]["name"]

    @pytest.mark.parametrize(
        ("values", "image"),
        [
            ((), f"{NAME}:{__version__}"),
            (("image.repository=localhost:5000/a/b", "image.tag=v2"), "localhost:5000/a/b:v2"),
            (("image.tag=v2", f"image.digest=sha256:{'0' * 64}"), f"{NAME}@sha256:{'0' * 64}"),
        ],
    )
    def test_image(self, values: tuple[str, ...], image: str) -> None:
        assert container(*values)["image"] == image

    @pytest.mark.parametrize(
        ("value", "added"),
        [
            ("fastRotation.enabled=true", "--fast-rotation --fast-rotation-rate=20"),
            ("fastRotation.enabled=true,fastRotation.podsPerSecond=5", "--fast-rotation --fast-rotation-rate=5"),
            ("cloudAnnotations={azure,gcp}", "--cloud-annotations=azure,gcp"),
            ("aws.defaultRegion=eu-west-1", "--aws-default-region=eu-west-1"),
            ("aws.stsRegionalEndpoint=true", "--aws-sts-regional-endpoint"),
            (
                "azure.tenantID=contoso.example,azure.cloud=China",
                "--azure-tenant-id=contoso.example --azure-cloud=China",
            ),
            ("logLevel=debug", "--log-level=debug"),
            ("shutdownDelaySeconds=0", "--shutdown-delay=0"),
            ("servingCertificate.overlapSeconds=5", "--certificate-overlap=5"),
            ("ports.webhook=9443,ports.metrics=9080", "--port=9443 --metrics-port=9080"),
        ],
    )
    def test_arguments(self, value: str, added: str) -> None:
        assert [word for word in container(value)["args"] if word not in container()["args"]] == added.split()

    @pytest.mark.parametrize(
        ("value", "field", "expected"),
        [
            ("image.pullSecrets={registry}", "imagePullSecrets", [{"name": "registry"}]),
            ("priorityClassName=high", "priorityClassName", "high"),
            ("nodeSelector.pool=system", "nodeSelector", {"kubernetes.io/os": "linux", "pool": "system"}),
            ("tolerations[0].operator=Exists", "tolerations", [{"operator": "Exists"}]),
            ("affinity.podAffinity.x=y", "affinity", {"podAffinity": {"x": "y"}}),
            ("topologySpreadConstraints[0].maxSkew=2", "topologySpreadConstraints", [{"maxSkew": 2}]),
            ("shutdownDelaySeconds=60", "terminationGracePeriodSeconds", 75),
        ],
    )
    def test_pod_fields(self, value: str, field: str, expected: object) -> None:
        assert pod_spec(value)[field] == expected

    def test_a_platform_can_assign_the_user(self) -> None:
        assert "runAsUser" not in pod_spec("podSecurityContext.runAsUser=null")["securityContext"]

    def test_pod_labels_cannot_break_the_selector(self) -> None:
        values = "podLabels.team=shop", r"podLabels.app\.kubernetes\.io/name=other", "podAnnotations.a=b"
        metadata = one("Deployment", *values)["spec"]["template"]["metadata"]
        assert metadata["labels"].items() >= {"team": "shop", "app.kubernetes.io/name": NAME}.items()
        assert metadata["annotations"] == {"a": "b"}

    @pytest.mark.parametrize(
        ("value", "kinds"),
        [
            ("podDisruptionBudget.enabled=false", {"PodDisruptionBudget"}),
            ("priorityClassName=high", {"PriorityClass"}),
            ("admissionPolicy.enabled=false", {"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"}),
            ("crds.install=true", {"CustomResourceDefinition"}),
            ("networkPolicy.enabled=true", {"NetworkPolicy"}),
            ("serviceMonitor.enabled=true", {"ServiceMonitor"}),
            ("prometheusRule.enabled=true", {"PrometheusRule"}),
            ("dashboard.enabled=true", {"ConfigMap"}),
            ("servingCertificate.mode=certManager", {"Certificate"}),
        ],
    )
    def test_a_switch_adds_or_removes_only_its_kinds(self, value: str, kinds: set[str]) -> None:
        assert {obj["kind"] for obj in render()} ^ {obj["kind"] for obj in render(value)} == kinds

    def test_on_the_host_network_a_rollout_frees_its_ports_first(self) -> None:
        deployment = one("Deployment", "hostNetwork=true")["spec"]
        assert deployment["strategy"]["rollingUpdate"] == {"maxUnavailable": 1, "maxSurge": 0}
        assert deployment["template"]["spec"]["hostNetwork"] is True
        assert deployment["template"]["spec"]["tolerations"][-1]["key"] == "node.kubernetes.io/not-ready"

    def test_the_network_policy_follows_the_ports(self) -> None:
        peers = "networkPolicy.metricsFrom[0].podSelector.matchLabels.app=prometheus"
        policy = one("NetworkPolicy", "networkPolicy.enabled=true", "ports.webhook=9443", peers)["spec"]
        assert policy["ingress"] == [
            {"ports": [{"port": 9443}]},
            {"ports": [{"port": 8080}], "from": [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]},
        ]
        assert policy["egress"] == [{"ports": [{"port": 443}, {"port": 6443}]}]

    def test_the_service_monitor_finds_the_metrics_port(self) -> None:
        monitor, service = one("ServiceMonitor", *OPERATOR_OPTIONS)["spec"], one("Service")
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        (port,) = [port for port in service["spec"]["ports"] if port["name"] == monitor["endpoints"][0]["port"]]
        assert {"name": port["targetPort"], "containerPort": 8080} in container()["ports"]

    def test_alerts_and_dashboard_are_wrapped_unchanged(self) -> None:
        rules, dashboard = (CHART / "files/alerts.yaml").read_text(), (CHART / "files/dashboard.json").read_text()
        assert one("PrometheusRule", *OPERATOR_OPTIONS)["spec"] == yaml.safe_load(rules)
        assert one("ConfigMap", "dashboard.enabled=true")["data"] == {f"{NAME}.json": dashboard}


class TestServingCertificate:
    @pytest.mark.parametrize("values", [OWN_CERTIFICATE, OPERATOR_OPTIONS], ids=["secret", "certManager"])
    def test_the_secret_is_mounted_as_a_directory(self, values: tuple[str, ...]) -> None:
        mount = container(*values)["volumeMounts"][-1]
        assert f"--cert-dir={mount['mountPath']}" in container(*values)["args"]
        assert "subPath" not in mount
        assert pod_spec(*values)["volumes"][-1]["secret"]["secretName"] == f"{NAME}-serving"

    def test_your_own_ca_reaches_every_webhook(self) -> None:
        bundles = [hook["clientConfig"]["caBundle"] for hook in one(REGISTRATION, *OWN_CERTIFICATE)["webhooks"]]
        assert {base64.b64decode(bundle).decode() for bundle in bundles} == {CA_PEM}

    def test_cert_manager_objects_refer_to_each_other(self) -> None:
        certificate = one("Certificate", *OPERATOR_OPTIONS)
        annotations = one(REGISTRATION, *OPERATOR_OPTIONS)["metadata"]["annotations"]
        assert annotations["cert-manager.io/inject-ca-from"] == "{namespace}/{name}".format(**certificate["metadata"])
        assert certificate["spec"]["dnsNames"] == [f"{NAME}.platform.svc"]
        assert certificate["spec"]["secretName"] == f"{NAME}-serving"
        shipped = yaml.safe_load_all((PROJECT / "certs/cert-manager.yaml").read_text())
        assert certificate["spec"]["issuerRef"] in [{"kind": o["kind"], "name": o["metadata"]["name"]} for o in shipped]

    @pytest.mark.parametrize("host", ["localhost", f"{NAME}.platform.svc"])
    def test_make_certs_writes_a_working_pair(self, tmp_path: Path, host: str) -> None:
        run([sys.executable, PROJECT / "certs/make_certs.py", "--directory", tmp_path, "--namespace=platform"])
        ca, leaf = (x509.load_pem_x509_certificate((tmp_path / name).read_bytes()) for name in ("ca.crt", "tls.crt"))
        assert PolicyBuilder().store(Store([ca])).build_server_verifier(x509.DNSName(host)).verify(leaf, [])
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
        assert (tmp_path / "tls.key").stat().st_mode & 0o777 == 0o600


@pytest.fixture(scope="class")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    """One for each class, since Helm and kubectl would fight over the same names."""
    with ControlPlane(tmp_path_factory.mktemp("chart"), audit=True, real_services=True) as cluster:
        yield cluster


def label_namespace(api: Api, name: str, inject: str | None) -> None:
    if not api.find("Namespace", name):
        api.create({"kind": "Namespace", "metadata": {"name": name}})
    api.patch("Namespace", name, None, {"metadata": {"labels": {INJECT: inject}}})
    eventually(lambda: api.find("ServiceAccount", "default", name))


def pod(namespace: str, **metadata: object) -> Object:
    # A mirror pod needs a node, and may not mount a token.
    spec = {"nodeName": "node", "automountServiceAccountToken": False, "containers": [{"name": "app", "image": "app"}]}
    return {"kind": "Pod", "metadata": {"generateName": "app-", "namespace": namespace} | metadata, "spec": spec}


def is_refused(api: Api, obj: Object) -> bool:
    try:
        api.create(obj, dry_run=True)
    except ApiError as error:
        # With no endpoints, nothing was dialled.
        if not re.search('failed calling webhook "enabled.identity-webhook.io".*no endpoints available', error.message):
            raise
        return True
    return False


def close_shop(api: Api) -> None:
    """Returns once the registration is in force."""
    label_namespace(api, "shop", "enabled")
    eventually(lambda: is_refused(api, pod("shop")))


def add_user_data(api: Api) -> None:
    identity = {"apiVersion": "identity-webhook.io/v1alpha1", "kind": "Identity", "metadata": {"name": "vault"}}
    eventually(lambda: api.apply(identity | {"spec": {"token": {"audience": "vault"}}}))
    api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "corp-ca", "namespace": NAME}})


def assert_uninstalled(cluster: ControlPlane) -> None:
    api = cluster.api
    eventually(lambda: not is_refused(api, pod("shop")))
    assert "deletionTimestamp" not in api.get("Identity", "vault")["metadata"]
    assert api.get("Secret", "corp-ca", NAME)
    assert api.get("Namespace", NAME)["status"]["phase"] == "Active"
    assert [obj for obj in render() if api.find(obj["kind"], obj["metadata"]["name"], NAME)] == []
    deleted = [
        event["objectRef"]["resource"]
        for event in cluster.audit_events()
        if event["verb"] == "delete" and event["objectRef"].get("name") == NAME
    ]
    assert deleted.index("mutatingwebhookconfigurations") < deleted.index("services")


def set_ca_bundle(api: Api) -> None:
    hooks = api.get(REGISTRATION, NAME)["webhooks"]
    for hook in hooks:
        hook["clientConfig"]["caBundle"] = base64.b64encode(CA_PEM.encode()).decode()
    api.patch(REGISTRATION, NAME, None, {"webhooks": hooks})


def has_ca_bundle(api: Api) -> bool:
    return all("caBundle" in hook["clientConfig"] for hook in api.get(REGISTRATION, NAME)["webhooks"])


class TestPlainManifests:
    @pytest.fixture(autouse=True)
    def installed(self, cluster: ControlPlane) -> None:
        assert cluster.kubectl("apply", "-f", MANIFESTS / "install.yaml").stderr == ""

    def test_the_kustomization_is_the_same_installation(self, cluster: ControlPlane) -> None:
        assert cluster.kubectl("diff", "-k", MANIFESTS).stdout == ""
        assert " created" not in cluster.kubectl("apply", "-k", MANIFESTS).stdout

    def test_its_pods_pass_pod_security_restricted(self, cluster: ControlPlane) -> None:
        assert eventually(lambda: len(cluster.api.list("Pod", NAME)) == 2)
        with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
            cluster.api.create(pod(NAME))

    def test_the_policy_passes_type_checking(self, cluster: ControlPlane) -> None:
        status = eventually(lambda: cluster.api.get("ValidatingAdmissionPolicy", NAME).get("status"))
        assert status["typeChecking"] == {}

    def test_applying_again_keeps_ca_bundle(self, cluster: ControlPlane) -> None:
        set_ca_bundle(cluster.api)
        cluster.kubectl("apply", "-f", MANIFESTS / "install.yaml")
        assert has_ca_bundle(cluster.api)

    def test_the_documented_uninstall(self, cluster: ControlPlane, monkeypatch: pytest.MonkeyPatch) -> None:
        add_user_data(cluster.api)
        close_shop(cluster.api)
        monkeypatch.chdir(PROJECT)
        commands = re.findall(r"^kubectl (delete .*)", Path("docs/install.md").read_text(), re.MULTILINE)
        for command in commands:
            cluster.kubectl(*command.split())
        assert_uninstalled(cluster)


def helm_install(cluster: ControlPlane, *values: str, chart: Path = CHART) -> CompletedProcess[str]:
    options = "--install", "--reset-values", "--create-namespace", f"--namespace={NAME}"
    return cluster.helm("upgrade", NAME, chart, *options, *flags(values))


class TestHelm:
    @pytest.fixture(autouse=True)
    def installed(self, cluster: ControlPlane) -> None:
        helm_install(cluster)

    @pytest.mark.parametrize("extra", [OWN_CERTIFICATE, ("hostNetwork=true",)], ids=["secret", "hostNetwork"])
    def test_the_api_server_accepts_the_options(self, cluster: ControlPlane, extra: tuple[str, ...]) -> None:
        assert "warning" not in helm_install(cluster, *BUILT_IN_OPTIONS, *extra).stderr.lower()
        assert cluster.api.get("RoleBinding", f"{NAME}-secrets", "default")

    def test_an_upgrade_updates_crds_and_keeps_ca_bundle(self, cluster: ControlPlane, tmp_path: Path) -> None:
        set_ca_bundle(cluster.api)
        newer = shutil.copytree(CHART, tmp_path / "chart")
        crds = newer / "files/crds.yaml"
        crds.write_text(crds.read_text().replace("- name: Reason\n", "- name: Cause\n"))
        helm_install(cluster, "timeoutSeconds=5", chart=newer)
        assert "Cause" in str(cluster.api.get("CustomResourceDefinition", "identities.identity-webhook.io")["spec"])
        assert {hook["timeoutSeconds"] for hook in cluster.api.get(REGISTRATION, NAME)["webhooks"]} == {5}
        assert has_ca_bundle(cluster.api)

    def test_uninstall_and_install_again(self, cluster: ControlPlane) -> None:
        add_user_data(cluster.api)
        close_shop(cluster.api)
        cluster.helm("uninstall", NAME, f"--namespace={NAME}")
        assert_uninstalled(cluster)
        helm_install(cluster)
        assert cluster.api.get("Identity", "vault")


class TestWhileTheWebhookIsDown:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def installed(cls, cluster: ControlPlane) -> None:
        helm_install(cluster, "excludeNamespaces={legacy}")
        close_shop(cluster.api)

    @staticmethod
    def failed_open(cluster: ControlPlane, created: Object, verb: str = "create") -> set[str]:
        """The webhooks that the API server tried and then ignored, from its audit log."""
        wanted = verb, created["metadata"]["name"]
        events = cluster.audit_events
        event = eventually(lambda: [e for e in events() if (e["verb"], e.get("objectRef", {}).get("name")) == wanted])[
            0
        ]
        return {hook.split(".")[0] for key, hook in event["annotations"].items() if key.startswith("failed-open.")}

    @pytest.mark.parametrize(
        ("namespace", "inject", "tried"),
        [
            ("lenient", "best-effort", {"best-effort"}),
            ("kube-system", "enabled", {"kube-system"}),
            ("kube-system", "best-effort", {"best-effort"}),
            ("kube-system", None, set()),
            ("unlabelled", None, set()),
            ("mistyped", "true", set()),
            ("legacy", "enabled", set()),
            ("legacy", "best-effort", set()),
            (NAME, "enabled", set()),
            (NAME, "best-effort", set()),
        ],
    )
    def test_pods_start(self, cluster: ControlPlane, namespace: str, inject: str | None, tried: set[str]) -> None:
        label_namespace(cluster.api, namespace, inject)

        def create() -> bool:
            created = cluster.api.create(pod(namespace, name=f"app-{next(SERIAL)}"))
            return self.failed_open(cluster, created) == tried

        # The API server reads a namespace's labels from a cache.
        assert eventually(create)

    def test_an_enabled_namespace_refuses_all_but_disabled_and_mirror_pods(self, cluster: ControlPlane) -> None:
        assert is_refused(cluster.api, pod("shop", annotations={"team": "shop"}))
        assert not is_refused(cluster.api, pod("shop", labels={INJECT: "disabled"}))
        assert not is_refused(cluster.api, pod("shop", annotations={"kubernetes.io/config.mirror": "hash"}))

    def test_a_running_pod_can_be_debugged(self, cluster: ControlPlane) -> None:
        created = cluster.api.create(pod("shop", name="debugged", labels={INJECT: "disabled"}))
        path = cluster.api.path("Pod", "debugged", "shop")
        running = cluster.api.request("PUT", path, created | {"metadata": {"name": "debugged"}})
        debugger = {"spec": {"ephemeralContainers": [{"name": "debugger", "image": "shell"}]}}
        cluster.api.patch("Pod", "debugged", "shop", debugger, subresource="ephemeralcontainers")
        assert self.failed_open(cluster, running, "patch") == {"ephemeral-containers"}
