"""Installed as users install it, away from the checkout."""

import json
import sys

import pytest
import yaml

from tests.harness.admission import answer_of
from tests.harness.certificates import Authority
from tests.harness.objects import env, pod, resource, review
from tests.harness.processes import run
from tests.harness.programs import PROJECT, program, system_program
from tests.harness.webhook import Webhook


def wheel(directory):
    run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", directory, PROJECT])
    return next(directory.glob("*.whl"))


def git_url(_):
    system_program("git", "git")
    return f"git+{PROJECT.as_uri()}"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("package", [wheel, git_url])
def test_serve_and_inject_work(package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run([sys.executable, "-m", "venv", "venv"])
    run(["venv/bin/pip", "install", "--no-compile", package(tmp_path)])
    command = tmp_path / "venv/bin/identity-webhook"
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump(resource("ClusterIdentity", "node", podSelector={}, azure={})))
    authority = Authority("serving")
    authority.issue("webhook", hosts=["127.0.0.1"]).write(tmp_path)

    # As a kubectl plugin, which is the same program under another name.
    arguments = ["identity-webhook", "inject", "-f", "-", "--config", config, "-o", "json"]
    injected = run([program("kubectl"), *arguments], input=json.dumps(pod()), env={"PATH": str(command.parent)})
    with (
        Webhook(tmp_path, f"--config={config}", f"--cert-dir={tmp_path}", command=[command]) as webhook,
        webhook.client(authority.pem) as client,
    ):
        served = answer_of(client.post("/mutate", json=review(pod())).json(), pod())

    assert env(served.pod) == {"AZURE_TOKEN_CREDENTIALS": "prod"}
    assert json.loads(injected.stdout) == served.pod
