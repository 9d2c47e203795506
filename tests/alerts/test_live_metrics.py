"""What a running webhook exports, against promtool and against everything that the chart queries."""

import re

import pytest

from tests.harness.certificates import Authority
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import Installation
from tests.harness.objects import pod, resource
from tests.harness.processes import run
from tests.harness.programs import PROJECT, system_program


@pytest.fixture(scope="module")
def exposition(tmp_path_factory):
    with (
        ControlPlane(tmp_path_factory.mktemp("metrics")) as control_plane,
        Installation(control_plane, values={"issuer": {"enabled": True}}) as cluster,
    ):
        cluster.apply(
            resource("ClusterCABundle", "corp", podSelector={}, usage="Trust", sources=[{"inline": Authority("a").pem}])
        )
        cluster.api.create(pod(namespace=cluster.namespace()))
        assert cluster.webhook.metric("injections_total", type="trust") == 1
        return cluster.webhook.get("/metrics").text


def test_promtool_accepts_it(exposition):
    result = run([system_program("promtool", "prometheus"), "check", "metrics"], input=exposition)
    assert result.stdout + result.stderr == ""


@pytest.mark.parametrize("file", ["dashboard.json", "alerts.yaml"])
def test_every_metric_that_the_chart_queries_exists(exposition, file):
    text = (PROJECT / "manifests/chart/files" / file).read_text()
    queried = set(re.findall(r"\b(?:identity_webhook|process)_\w+", text))
    exported = set(re.findall(r"^\w+", exposition, re.MULTILINE))
    assert len(queried) > 5
    # These have a series only while there is something to tell of.
    without_series = set(re.findall(r"^# TYPE (\w+) gauge", exposition, re.MULTILINE))
    assert queried <= exported | without_series


def test_the_issuers_lifetime_is_that_of_its_ca(exposition):
    lifetime = float(re.findall(r"^identity_webhook_issuer_lifetime_seconds (.*)", exposition, re.MULTILINE)[0])
    assert lifetime / 3600 == pytest.approx(3.1 * 8760 + 5, abs=0.01)
