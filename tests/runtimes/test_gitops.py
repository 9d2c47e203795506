"""The GitOps recipe, on a real API server and the statuses that the webhook gives.

Neither Argo CD nor Flux runs. Lua 5.1 runs Argo CD's checks, with the libraries that Argo CD opens. The API server
evaluates Flux's expressions, with the CEL library that Flux uses too.
"""

import json
from graphlib import TopologicalSorter

import pytest
import yaml

from tests.harness import objects
from tests.harness.bundles import EXAMPLES, bundle, inline
from tests.harness.certificates import Authority
from tests.harness.control_plane import ControlPlane
from tests.harness.identities import only
from tests.harness.installation import HOME, KINDS, NAME, Installation
from tests.harness.processes import run
from tests.harness.programs import PROJECT, system_program
from tests.harness.waiting import eventually
from webhook.resources.status import Reason


def documents(name):
    return list(yaml.safe_load_all((EXAMPLES / "gitops" / name).read_text()))


FLUX = {each["metadata"]["name"]: each["spec"] for each in documents("flux.yaml")}
WEBHOOK_APPLICATION, TRUST_APPLICATION = (each["spec"] for each in documents("argocd.yaml"))
CA = Authority("Corporate")
SANDBOX = """
local check = assert(loadstring(script))
debug.setmetatable("", nil)
setfenv(check, {obj = obj, ipairs = ipairs, pairs = pairs, table = table})
io.write(check().status)
"""


def applies(control_plane, path, *options):
    how = "-k" if (PROJECT / path / "kustomization.yaml").exists() else "-f"
    return control_plane.kubectl("apply", "--server-side", how, PROJECT / path, *options, check=False).returncode == 0


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    """A new control plane, and the recipe's paths that it refused before it had the CRDs."""
    with ControlPlane(tmp_path_factory.mktemp("gitops")) as control_plane:
        paths = [each["path"] for each in FLUX.values() if each.get("dependsOn")]
        yield control_plane, [path for path in paths if not applies(control_plane, path, "--dry-run=server")]


@pytest.fixture(scope="module")
def cluster(empty):
    control_plane, _ = empty
    with Installation(control_plane) as installation:
        policies = [flux_policy(check) for check in FLUX["trust"]["healthCheckExprs"]]
        for policy in policies:
            installation.api.create(policy)
            binding = {"policyName": policy["metadata"]["name"], "validationActions": ["Warn"]}
            installation.api.create(policy | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
        yield installation


def flux_policy(check):
    """Has the API server warn, at an update, of each expression that is true. Flux gives them the object's fields."""
    group, version = check["apiVersion"].split("/")
    plural = check["kind"].lower().replace("identity", "identitie") + "s"
    rule = {"apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": ["UPDATE"]}
    bound = "[dyn(object).metadata].all(metadata, [dyn(object).status].all(status, !({})))"
    validations = [{"expression": bound.format(check[name]), "message": name} for name in ("failed", "current")]
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": f"flux-{plural}"},
        "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": validations},
    }


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[{as_lua(key)}]={as_lua(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(as_lua, value)) + "}"
    return "nil" if value is None else json.dumps(value, ensure_ascii=False)


def health(cluster, resource):
    """What Argo CD and Flux would make of it now. Flux goes on waiting after an error, as when there is no status."""
    kind, metadata = resource["kind"], resource["metadata"]
    path = cluster.api.path(kind, metadata["name"], metadata.get("namespace"))
    headers = {"Content-Type": "application/merge-patch+json"}
    stored = cluster.api.request("PATCH", path, {}, params={"dryRun": "All"}, headers=headers)
    true = [each.rpartition(": ")[2] for each in cluster.api.warnings]
    in_flux = next((name for name in ("failed", "current") if name in true), "waiting")

    (settings,) = documents("argocd-cm.yaml")
    script = settings["data"][f"resource.customizations.health.{stored['apiVersion'].split('/')[0]}_{kind}"]
    program = f"local obj, script = {as_lua(stored)}, {as_lua(script)}\n{SANDBOX}"
    return run([system_program("lua5.1", "lua5.1"), "-"], input=program).stdout, in_flux


HEALTHY, PROGRESSING, DEGRADED = ("Healthy", "current"), ("Progressing", "waiting"), ("Degraded", "failed")


def test_the_health_checks_follow_each_kind_from_new_to_ready_to_broken(cluster):
    shop, no_grant = cluster.namespace(), {"secret": {"name": "absent", "key": "ca.crt"}}
    azure = {"type": "ClientSecret", "clientID": "00000000-0000-0000-0000-000000000001", "tenantID": "a"}
    azure |= {"secret": {"name": "app"}, "subscriptionID": azure["clientID"], "asoSecretName": "aso"}
    token, everywhere = {"token": {"audience": "vault"}}, {"namespaceSelector": only(shop)}
    good = [
        bundle("one", inline(CA), namespace=shop),
        bundle("one", inline(CA), **everywhere),
        objects.resource("Identity", "one", shop, **token),
        objects.resource("ClusterIdentity", "one", **token, **everywhere),
    ]
    broken = [
        bundle("one", no_grant, namespace=shop),
        bundle("one", {"inline": "words"}, **everywhere),
        objects.resource("Identity", "one", shop, azure=azure),
        objects.resource("ClusterIdentity", "one", certificate={"issued": {}}, **everywhere),  # the issuer is off
    ]
    assert [each["kind"] for each in good] == list(KINDS)

    for resources, is_ready, in_the_end in (good, True, HEALTHY), (broken, False, DEGRADED):
        with cluster.down():  # so that it has no status, or that of its last generation
            assert [health(cluster, cluster.api.apply(each)) for each in resources] == [PROGRESSING] * 4
        for each in resources:
            cluster.settle(each, ready=is_ready)
            eventually(lambda each=each, expected=in_the_end: health(cluster, each) == expected)


def test_a_source_that_is_still_to_come_is_awaited_and_one_that_went_is_a_failure(cluster):
    shop = cluster.namespace()
    wanted = bundle("late", {"configMap": {"name": "ca", "key": "ca.crt"}}, namespace=shop)
    assert health(cluster, cluster.apply(wanted, ready=False)) == PROGRESSING
    cluster.api.create(objects.config_map("ca", shop, {"ca.crt": CA.pem}))
    eventually(lambda: health(cluster, wanted) == HEALTHY)
    cluster.api.delete("ConfigMap", "ca", shop)
    eventually(lambda: health(cluster, wanted) == DEGRADED)


def test_of_all_reasons_only_those_that_pass_by_themselves_are_awaited(cluster):
    built, found = cluster.apply(bundle("built", inline(CA), namespace=(shop := cluster.namespace()))), {}
    with cluster.down():
        for reason in Reason:
            status = {"conditions": [objects.ready(built) | {"status": "False", "reason": reason}]}
            cluster.api.patch("CABundle", "built", shop, {"status": status}, subresource="status")
            found[reason] = health(cluster, built)
    passing = "Issuing", "Fetching", "ChangeWaiting"
    assert found == dict.fromkeys(Reason, DEGRADED) | dict.fromkeys(passing, PROGRESSING)


def test_the_crds_come_first_in_both_tools(empty, cluster):
    order = TopologicalSorter({name: [it["name"] for it in spec.get("dependsOn", ())] for name, spec in FLUX.items()})
    crds, *others = paths = [FLUX[name]["path"] for name in order.static_order()]
    assert [each["path"] for each in WEBHOOK_APPLICATION["sources"] + TRUST_APPLICATION["sources"]] == paths
    assert (crds, others) == ("manifests/crds", empty[1])
    assert applies(cluster.control_plane, crds)
    assert all(applies(cluster.control_plane, path, "--dry-run=server") for path in others)


def test_the_ca_bundle_is_what_argo_cd_ignores_and_no_drift_for_a_server_side_apply(cluster):
    (ignored,) = WEBHOOK_APPLICATION["ignoreDifferences"]
    stored = json.dumps(cluster.api.get(ignored["kind"], ignored["name"]))
    rest = run([system_program("jq", "jq"), f"del({', '.join(ignored['jqPathExpressions'])})"], input=stored).stdout
    assert ('"caBundle"' in stored, '"caBundle"' in rest) == (True, False)

    manifests = [each for each in cluster.manifests() if each["kind"] != "CustomResourceDefinition"]
    assert cluster.api.find("Secret", f"{NAME}-tls", HOME)
    assert cluster.kubectl("diff", "--server-side", "-f", "-", input="\n".join(map(json.dumps, manifests))).stdout == ""


def test_argo_cds_settings_take_the_patch(cluster):
    argocd = cluster.namespace(inject=None)
    cluster.api.create(objects.config_map("argocd-cm", argocd, {"url": "https://argocd.example.com"}))
    cluster.kubectl("-n", argocd, "patch", "configmap", "argocd-cm", "--patch-file", EXAMPLES / "gitops/argocd-cm.yaml")
    (settings,) = documents("argocd-cm.yaml")
    assert cluster.api.get("ConfigMap", "argocd-cm", argocd)["data"].items() > settings["data"].items()
