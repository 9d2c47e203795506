"""Several certificates and tokens in one container, on a real API server, and what the commands say of them."""

import json
import re
from pathlib import Path

import pytest

from tests.harness.auditing import audit
from tests.harness.certificates import Authority
from tests.harness.container_view import ContainerView
from tests.harness.objects import env, mounted, pod, resource
from tests.harness.purposes_example import AUDIENCES, VARIABLES, apply_example, audiences_of
from tests.integration.issuer.issued import Chain, published_roots

SERVER = Authority("corp", days=365).issue("web", hosts=["shop.example.com"])


@pytest.fixture
def web(cluster):
    yield apply_example(cluster, SERVER)
    cluster.clear()


def test_a_container_holds_two_certificates_and_two_tokens_and_its_sidecar_none(cluster, web, tmp_path):
    assert cluster.api.warnings == []
    assert env(web, "app") == VARIABLES
    assert (env(web, "log-shipper"), mounted(web, "log-shipper")) == ({}, {})

    files = {name: Path(path).read_text() for name, path in ContainerView(cluster.api, web, tmp_path).env.items()}
    assert (files["IDENTITY_SERVER_CERT"], files["IDENTITY_SERVER_KEY"]) == (SERVER.certificate_pem, SERVER.key_pem)
    assert Chain.of(files["IDENTITY_CLIENT_CREDENTIALS"].encode()).leads_to(published_roots(cluster))
    for variable, audience in AUDIENCES.items():
        assert audiences_of(cluster, files[variable]) == [audience]

    copy = pod(namespace=web["metadata"]["namespace"], labels=web["metadata"]["labels"], **web["spec"])
    assert cluster.api.create(copy, dry_run=True)["spec"] == web["spec"]


def test_explain_and_audit_follow_purposes_and_skips(cluster, web):
    namespace = web["metadata"]["namespace"]
    shown = cluster.cli("explain", "web", "-n", namespace).stdout
    assert re.search(r"✓ Identity/public +certificate for server, namespace default", shown)
    assert "skips IDENTITY_CLIENT_CERT, IDENTITY_CLIENT_KEY" in shown
    assert shown.count("its skipContainers names this container") == 4
    assert f"spiffe://cluster.local/ns/{namespace}/sa/default" in shown
    assert audit(cluster, "-n", namespace) == {}

    for change in ({"purpose": "secrets"}, {"skipContainers": []}, {"skipEnv": ["IDENTITY_VAULT_TOKEN_FILE"]}):
        original = {"purpose": "vault", "skipContainers": ["log-shipper"], "skipEnv": None}
        cluster.api.patch("Identity", "vault", namespace, {"spec": original | change})
        assert audit(cluster, "-n", namespace) == {"Pod/web": {"outdated": 1}}


def test_doctor_names_a_variable_that_an_identity_does_not_set(cluster, namespace):
    def findings():
        report = json.loads(cluster.cli("doctor", "-n", namespace, "-o", "json").stdout)
        return [(each["problem"], each["fix"]) for each in report["findings"] if each["check"] == "variables"]

    extra = [{"name": "JWT", "value": "$(IDENTITY_TOKEN_FILE)"}]
    cluster.apply(resource("Identity", "vault", namespace, token={"audience": "vault"}, purpose="vault", env=extra))
    assert findings() == [
        ("Its JWT refers to IDENTITY_TOKEN_FILE, which it does not set.", "Write $(IDENTITY_VAULT_TOKEN_FILE).")
    ]
