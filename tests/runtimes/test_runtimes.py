"""Real programs, given only the variables and files that the corporate CA example injects."""

import os
import sys
from pathlib import Path

import pytest
import yaml

from tests.harness import objects
from tests.harness.bundles import EXAMPLES, fingerprints, joined, mount, public_fingerprints
from tests.harness.certificates import Authority
from tests.harness.installation import HOME
from tests.harness.processes import run
from tests.harness.programs import program, system_program
from tests.harness.tls_site import tls_site
from tests.harness.webhook import cli

HERE = Path(__file__).parent
BARE = {"PATH": os.defpath, "HOME": "/nonexistent"}
# Namesakes, which a truststore keyed by subject would merge.
CORPORATE, NAMESAKE = Authority("Corporate"), Authority("Corporate", rsa=True)


def python(code):
    return lambda url: [sys.executable, "-c", code, url]


NODE = "fetch(process.argv[1]).then(reply => reply.text()).then(console.log)"
# For each: its command, and how it says that it does not trust the server.
CLIENTS = {
    "curl": (lambda url: [system_program("curl", "curl"), "-sS", url], "(60)"),
    "git": (lambda url: [system_program("git", "git"), "ls-remote", url], "certificate"),
    "ssl": (python("import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())"), "VERIFY_FAILED"),
    "requests": (python("import sys, requests; print(requests.get(sys.argv[1]).text)"), "VERIFY_FAILED"),
    "httpx": (python("import sys, httpx; print(httpx.get(sys.argv[1]).text)"), "VERIFY_FAILED"),
    "node": (lambda url: [program("node"), "-e", NODE, url], "UNABLE_TO_VERIFY_LEAF_SIGNATURE"),
    "go": (lambda url: [program("kubectl"), "-s", url, "--token=none", "get", "--raw=/page"], "unknown authority"),
    "java": (lambda url: [program("java"), HERE / "Fetch.java", url], "PKIX path building failed"),
}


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


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with tls_site(CORPORATE, tmp_path_factory.mktemp("site")) as url:
        yield url


@pytest.mark.parametrize("client", CLIENTS)
def test_it_reaches_the_site_with_what_we_inject(client, url, injected):
    command, _ = CLIENTS[client]
    assert "refs/heads/reached" in run(command(url), env=injected).stdout


@pytest.mark.parametrize("client", CLIENTS)
def test_it_distrusts_the_site_without(client, url):
    command, complaint = CLIENTS[client]
    result = run(command(url), env=BARE, check=False)
    assert result.returncode != 0
    assert complaint in result.stderr


def test_a_jvm_trusts_every_certificate_in_the_truststore_and_no_other(injected):
    trusted = run([program("java"), HERE / "Trusted.java"], env=injected).stdout.split()
    assert set(trusted) == fingerprints(joined(CORPORATE, NAMESAKE)) | public_fingerprints()
