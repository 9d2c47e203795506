"""curl and a JVM, given only the variables and files that the corporate CA example injects."""

import os
from pathlib import Path

import pytest
import yaml

from tests.harness import objects
from tests.harness.bundles import EXAMPLES, fingerprints, joined, mount, public_fingerprints
from tests.harness.certificates import Authority
from tests.harness.installation import HOME
from tests.harness.processes import run
from tests.harness.programs import program, system_program
from tests.harness.tls_site import PAGE, tls_site
from tests.harness.webhook import cli

HERE = Path(__file__).parent
BARE = {"PATH": os.defpath, "HOME": "/nonexistent"}
# Namesakes, which a truststore keyed by subject would merge.
CORPORATE, NAMESAKE = Authority("Corporate"), Authority("Corporate", rsa=True)


@pytest.fixture(scope="module")
def injected(tmp_path_factory):
    root, example = tmp_path_factory.mktemp("pod"), EXAMPLES / "corporate-ca"
    source = objects.config_map("corporate-ca", HOME, {"ca.crt": joined(CORPORATE, NAMESAKE)})
    without_store = objects.service_account("default", "storefront", {"identity-webhook.io/system-store": "false"})
    (root / "source.yaml").write_text(yaml.safe_dump_all([source, without_store]))
    config = f"--config={example / 'bundle.yaml'}", f"--config={root / 'source.yaml'}"
    output = cli("inject", "--standalone", *config, "-f", example / "app.yaml", check=True).stdout
    _, config_map, pod = yaml.safe_load_all(output)
    return BARE | mount(pod, config_map, root)


def test_curl_reaches_a_site_under_the_ca(injected, tmp_path):
    with tls_site(CORPORATE, tmp_path) as url:
        assert run([system_program("curl", "curl"), "-sS", url], env=injected).stdout == PAGE


def test_a_jvm_trusts_every_certificate_in_the_truststore_and_no_other(injected):
    trusted = run([program("java"), HERE / "Trusted.java"], env=injected).stdout.split()
    assert set(trusted) == fingerprints(joined(CORPORATE, NAMESAKE)) | public_fingerprints()
