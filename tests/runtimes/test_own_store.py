"""A container that mounts its own CA over Debian's store: the warning is true, and each way out that it names works."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.harness import objects
from tests.harness.bundles import bundle, inline
from tests.harness.certificates import Authority
from tests.harness.private_container import in_private_container
from tests.harness.programs import system_program
from tests.harness.tls_site import tls_site
from tests.harness.webhook import cli

CORPORATE, OWN = Authority("Corporate"), Authority("Own")
FETCH = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"


@pytest.mark.parametrize("system", [False, True])
def test_curl_and_python_stop_trusting_it_until_the_warning_is_followed(system, tmp_path):
    clients = system_program("curl", "curl"), f"{system_program('/usr/bin/python3', 'python3')} -c '{FETCH}'"
    own = objects.config_map("own", "shop", {"ca.crt": OWN.pem})
    mount = {"name": "own", "mountPath": "/etc/ssl/certs/ca-certificates.crt", "subPath": "ca.crt"}
    spec = {
        "containers": [objects.container(volumeMounts=[mount])],
        "volumes": [{"name": "own", "configMap": {"name": "own"}}],
    }

    def outcome(*authorities, annotations=None):
        """Whether each client trusts the container's own CA, and the warnings."""
        corp = bundle("corp", inline(*authorities), usage="Trust", podSelector={}, system=system)
        (tmp_path / "bundle.json").write_text(json.dumps(corp))
        before = json.dumps(objects.pod("app", "shop", annotations=annotations, **spec))
        result = cli("inject", "--standalone", "--config", tmp_path / "bundle.json", "-f", "-", input=before)
        copy, pod = yaml.safe_load_all(result.stdout)

        def dial(container):
            container.start(pod, [copy, own])
            with tls_site(OWN, Path("/run")) as url:
                return [container.run(f"{each} {url}", check=False).returncode == 0 for each in clients]

        return in_private_container(dial), " ".join(result.stderr.split())

    trusting, warning = outcome(CORPORATE)
    assert trusting == [False, False]
    (variables,) = re.findall("sets (.*), so programs may stop trusting", warning)
    assert outcome(CORPORATE, annotations={"identity-webhook.io/skip-env": variables})[0] == [True, True]
    assert outcome(CORPORATE, OWN)[0] == [True, True]
