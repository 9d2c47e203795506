"""Values that have no effect, and the chart as another's dependency, with either Helm."""

import json
import shutil

import pytest
import yaml

from tests.harness.chart import BUILT_IN_OPTIONS, CHART, OPERATOR_OPTIONS, OWN_CERTIFICATE, flags
from tests.harness.installation import NAME
from tests.harness.processes import run
from tests.harness.programs import program

PEER = "[0].ipBlock.cidr=192.0.2.0/24"
WHOLE_POLICY = f"networkPolicy.webhookFrom{PEER}", f"networkPolicy.metricsFrom{PEER}"
# Each value, and the switch that it needs.
DEPENDENT = {
    "restarts.windows[0].start=02:00": "restarts.enabled=true",
    "restarts.windows[0].duration=4h": "restarts.enabled=true",
    "fastRotation.podsPerSecond=5": "fastRotation.enabled=true",
    "restarts.concurrent=2": "restarts.enabled=true",
    "restarts.quietSeconds=2": "restarts.enabled=true",
    "restarts.timeoutSeconds=2": "restarts.enabled=true",
    "issuer.trustDomain=example.com": "issuer.enabled=true",
    "issuer.clusterDomain=example.com": "issuer.enabled=true",
    "issuer.rotateEvery=720h": "issuer.enabled=true",
    "issuer.permittedDomains[0]=corp.example": "issuer.enabled=true",
    "issuer.nameConstraints=false": "issuer.enabled=true",
    "issuer.secretName=ca": "issuer.enabled=true",
    "issuer.commonName=Short": "issuer.enabled=true",
    "issuer.previousUpstream=Vault": "issuer.enabled=true",
    "issuer.upstream.rootsConfigMap=roots": "issuer.enabled=true",
    "admissionPolicy.allowedMetadataKeys[0]=team": "issuer.enabled=true",
    "issuer.bundleEndpoint.serviceType=NodePort": "issuer.bundleEndpoint.enabled=true",
    "ports.bundleEndpoint=9443": "issuer.bundleEndpoint.enabled=true",
    f"networkPolicy.bundleEndpointFrom{PEER}": "networkPolicy.enabled=true",
    "remoteSources.proxy=http://proxy:3128": "remoteSources.enabled=true",
    "remoteSources.proxySecret=login": "remoteSources.enabled=true",
    "remoteSources.noProxy[0]=example.com": "remoteSources.enabled=true",
    f"networkPolicy.remoteSourcesTo{PEER}": "remoteSources.enabled=true",
    "networkPolicy.remoteSourcesPorts[0]=8443": "remoteSources.enabled=true",
    "aws.defaultRegion=eu-west-1": "cloudAnnotations[0]=aws",
    "aws.stsRegionalEndpoint=true": "cloudAnnotations[0]=aws",
    "azure.tenantID=contoso": "cloudAnnotations[1]=azure",
    "azure.cloud=China": "cloudAnnotations[1]=azure",
    "azure.audience=other": "cloudAnnotations[1]=azure",
    "servingCertificate.secretName=own": "servingCertificate.mode=certManager",
    "servingCertificate.issuerRef.name=own": "servingCertificate.mode=certManager",
    f"networkPolicy.webhookFrom{PEER}": "networkPolicy.enabled=true",
    f"networkPolicy.metricsFrom{PEER}": "networkPolicy.enabled=true",
    f"networkPolicy.apiServerTo{PEER}": "networkPolicy.enabled=true",
    f"networkPolicy.vaultTo{PEER}": "networkPolicy.enabled=true",
    "networkPolicy.vaultPorts[0]=8443": "networkPolicy.enabled=true",
    "networkPolicy.apiServerPorts[0]=8443": "networkPolicy.enabled=true",
    "serviceMonitor.interval=5s": "serviceMonitor.enabled=true",
    "serviceMonitor.labels.a=b": "serviceMonitor.enabled=true",
    "prometheusRule.labels.a=b": "prometheusRule.enabled=true",
    "dashboard.labels.a=b": "dashboard.enabled=true",
}
TURNED_OFF = "issuer.enabled=false", "networkPolicy.enabled=false"


def template(helm, *values, chart=CHART, check=True):
    name = {3: "helm", 4: "helm4"}[helm]
    return run([program(name), "template", "release", chart, *flags(values)], check=check)


def notices(helm, *values):
    printed = yaml.load_all(template(helm, "crds.install=false", *values).stdout, yaml.CSafeLoader)
    [deployment] = (each for each in printed if each and each["kind"] == "Deployment")
    return deployment["metadata"].get("annotations", {}).get("identity-webhook.io/values-without-effect", "")


@pytest.mark.parametrize("version", [3, 4])
class TestValuesWithoutEffect:
    def test_each_is_named_until_its_switch_is_on(self, version):
        said = notices(version, *DEPENDENT, *TURNED_OFF)
        paths = [".".join(value.partition("=")[0].partition("[")[0].split(".")[:2]) for value in DEPENDENT]
        assert [path for path in paths if f"{path} has no effect without " not in said] == []
        assert notices(version, *DEPENDENT, *DEPENDENT.values()) == ""

    def test_whole_settings_get_no_notice(self, version):
        assert notices(version) == notices(version, *TURNED_OFF) == notices(version, *OWN_CERTIFICATE) == ""
        assert notices(version, *BUILT_IN_OPTIONS, *OPERATOR_OPTIONS, *WHOLE_POLICY) == ""

    @pytest.mark.parametrize(
        ("values", "notice"),
        [
            (("networkPolicy.enabled=true", WHOLE_POLICY[0]), "open to everyone without networkPolicy.metricsFrom"),
            (("networkPolicy.enabled=true", WHOLE_POLICY[1]), "open to everyone without networkPolicy.webhookFrom"),
            (("networkPolicy.enabled=true", *WHOLE_POLICY, "hostNetwork=true"), "without hostNetwork=false"),
            ((*OWN_CERTIFICATE, "servingCertificate.overlapSeconds=5"), "without servingCertificate.mode=selfManaged"),
            (("enabled=false",), "without a parent chart"),
        ],
    )
    def test_half_of_a_setting_is_named(self, version, values, notice):
        assert notice in notices(version, *values)

    @pytest.mark.parametrize("value", ["issuer.secretName=ca", *WHOLE_POLICY, f"networkPolicy.apiServerTo{PEER}"])
    def test_a_protection_whose_switch_was_forgotten_is_an_error(self, version, value):
        result = template(version, value, check=False)
        assert result.returncode == 1
        assert f"has no effect without {value.partition('.')[0]}.enabled=true" in result.stderr


def test_every_value_beside_a_switch_is_in_the_table():
    """So that a new one gets its notice."""
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]
    switched = [key for key in values if "enabled" in schema[key].get("properties", {})]
    paths = [f"{key}.{name}" for key in switched for name in values[key] if name != "enabled"]
    paths.remove("admissionPolicy.targetNames")  # which the webhook heeds even without the policy
    assert [path for path in paths if not any(value.startswith(path) for value in DEPENDENT)] == []


@pytest.mark.parametrize("alias", [None, "trust"])
def test_it_installs_as_a_dependency(cluster, helm, tmp_path, alias):
    key = alias or NAME
    dependency = {"name": NAME, "version": "*", "condition": f"{key}.enabled"} | ({"alias": alias} if alias else {})
    shutil.copytree(CHART, tmp_path / "charts" / NAME)
    parent = {"apiVersion": "v2", "name": "platform", "version": "9.9.9", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    ours = {"enabled": True, "replicas": 3, "crds": {"install": False}}
    (tmp_path / "values.yaml").write_text(json.dumps({"global": {"team": "platform"}, key: ours}))

    helm.install(chart=tmp_path)
    deployment = cluster.api.get("Deployment", NAME, NAME)
    assert (deployment["spec"]["replicas"], "values-without-effect" in str(deployment["metadata"])) == (3, False)

    helm.install(f"{key}.enabled=false", chart=tmp_path)
    assert cluster.api.find("MutatingWebhookConfiguration", NAME) is None
