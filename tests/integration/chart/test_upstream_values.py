"""The values issuer.upstream and issuer.commonName: what each adds, and what the chart refuses."""

import pytest

from tests.harness.chart import CHART, render, template
from tests.harness.previous_release import PREVIOUS
from webhook.cli.issuer_flags import issuer_settings
from webhook.cli.options import settings_among
from webhook.controllers.issuer.upstream.vault import TOKEN_FILE

ON = "issuer.enabled=true"
CHOSEN = f"{ON},issuer.commonName=Short"
ROOTS = "issuer.upstream.rootsConfigMap=roots"
VAULT = f"{ROOTS},issuer.upstream.vault.address=https://vault.example.com:8443,issuer.upstream.vault.role=webhook"
CERT_MANAGER = f"{ROOTS},issuer.upstream.certManager.issuerRef.name=company"


def access(*values):
    """The replicas' rules about cert-manager, the audiences of their extra tokens, and the ports that they may call."""
    objects = render("networkPolicy.enabled=true", *values)
    (policy,) = (each["spec"] for each in objects if each["kind"] == "NetworkPolicy")
    rules = [(each["kind"], rule) for each in objects for rule in each.get("rules") or ()]
    sources = [source for each in pod(objects)["volumes"] for source in each.get("projected", {}).get("sources", ())]
    return (
        [
            (kind, *rule["resources"], *rule["verbs"])
            for kind, rule in rules
            if "cert-manager.io" in rule.get("apiGroups", ())
        ],
        [each["serviceAccountToken"]["audience"] for each in sources],
        [[port["port"] for port in rule["ports"]] for rule in policy["egress"][1:]],
    )


def pod(objects):
    return next(each for each in objects if each["kind"] == "Deployment")["spec"]["template"]["spec"]


REQUESTS = [("Role", "certificaterequests", "get", "list", "create", "delete")]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((ON,), ([], [], [])),
        (("issuer.enabled=false", VAULT, "issuer.previousUpstream=CertManager"), ([], [], [])),
        ((CHOSEN, VAULT), ([], ["vault"], [[8443, 8200], [53, 53]])),
        ((CHOSEN, CERT_MANAGER), (REQUESTS, [], [])),
        ((CHOSEN, CERT_MANAGER, "issuer.previousUpstream=Vault"), (REQUESTS, ["vault"], [[443, 8200], [53, 53]])),
        (
            (CHOSEN, "issuer.previousUpstream=Vault", "networkPolicy.vaultPorts={8443,443}"),
            ([], ["vault"], [[443, 8443], [53, 53]]),
        ),
    ],
    ids=["none", "off", "vault", "cert-manager", "moving", "leaving-another-port"],
)
def test_access_follows_the_switch(values, expected):
    assert access(*values) == expected


def test_serve_reads_what_the_chart_gives_it():
    (container,) = pod(render(CHOSEN, VAULT))["containers"]
    vault = settings_among(container["args"], issuer_settings).upstream.vault
    assert (vault.address, vault.role, vault.pki_path) == ("https://vault.example.com:8443", "webhook", "pki")
    assert str(TOKEN_FILE.parent) in [each["mountPath"] for each in container["volumeMounts"]]


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ((ON, VAULT), "With issuer.upstream, choose issuer.commonName"),
        ((ON, "issuer.secretName=ca"), "With issuer.secretName, choose issuer.commonName"),
        ((ON, "issuer.commonName=Qualified"), "needs an issuer.trustDomain"),
        ((ON, "issuer.commonName=Long"), "commonName"),
        ((VAULT,), "has no effect without issuer.enabled=true"),
        ((CHOSEN, VAULT, CERT_MANAGER), "Set only one of"),
        ((CHOSEN, VAULT, "issuer.secretName=ca"), "Set only one of"),
        ((CHOSEN, ROOTS), "or the built-in CA would sign"),
        ((CHOSEN, VAULT, "issuer.upstream.rootsConfigMap="), "needs rootsConfigMap"),
        ((CHOSEN, VAULT, "issuer.upstream.rootsConfigMap=identity-webhook-issuer"), "rootsConfigMap"),
        ((CHOSEN, VAULT, "issuer.upstream.vault.role="), "needs the role"),
        ((CHOSEN, VAULT, "issuer.upstream.vault.address=http://vault"), "address"),
        ((CHOSEN, VAULT, "issuer.upstream.vault.pkiPath=../sys"), "pkiPath"),
    ],
)
def test_what_cannot_work_is_refused(values, said):
    assert said in template("crds.install=false", *values, check=False).stderr


@pytest.mark.parametrize("helm", [3], indirect=True)
def test_an_upgrade_with_your_own_intermediate_is_told_its_step(helm):
    helm.install(ON, "issuer.secretName=ca", chart=PREVIOUS.chart)
    upgrade = "upgrade", CHART, "--reuse-values", "--set=skipUpgradeChecks=true"
    assert "add --set issuer.commonName=Short" in helm(*upgrade, check=False).stderr
    helm(*upgrade, "--set=issuer.commonName=Short")


@pytest.mark.parametrize("helm", [4], indirect=True)
@pytest.mark.parametrize(("old", "name"), [(VAULT, "Vault"), (CERT_MANAGER, "CertManager")], ids=["vault", "other"])
def test_an_upgrade_cannot_cut_the_old_upstream_off_unawares(helm, old, name):
    helm.install(CHOSEN, old)
    assert f"Set issuer.previousUpstream={name}" in helm.install(CHOSEN, check=False).stderr
    helm.install(CHOSEN, f"issuer.previousUpstream={name}")
