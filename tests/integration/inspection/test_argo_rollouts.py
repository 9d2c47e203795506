"""Argo Rollouts in `audit` and `explain`. The tests answer for Argo's controller."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import argo, objects
from tests.harness.auditing import audit


@pytest.fixture
def shop(cluster):
    argo.define_rollouts(cluster.api)
    return cluster.namespace()


def give_token(cluster, namespace):
    cluster.apply(objects.resource("Identity", "vault", namespace, podSelector={}, token={"audience": "vault"}))


def referring(cluster, namespace, kind):
    """A Rollout that takes its template from an object of that kind."""
    holder = objects.deployment("web", namespace, replicas=0) | {"kind": kind}
    holder["metadata"]["name"] = "held"
    holder["spec"]["selector"]["matchLabels"] = holder["spec"]["template"]["metadata"]["labels"] = {"app": "held"}
    if kind == "PodTemplate":
        holder |= {"apiVersion": "v1", "template": holder.pop("spec")["template"]}
    cluster.api.create(holder)
    return argo.rollout(
        "web", namespace, workloadRef={"apiVersion": holder["apiVersion"], "kind": kind, "name": "held"}
    )


@pytest.mark.parametrize("holder", [None, "Deployment", "PodTemplate"])
def test_it_is_explained_found_and_restarted_by_restart_at_alone(cluster, shop, holder):
    rollout = referring(cluster, shop, holder) if holder else argo.rollout("web", shop)
    argo.start(cluster.api, rollout)
    give_token(cluster, shop)
    explained = json.loads(cluster.cli("explain", "ro/web", "-n", shop, "-o", "json", check=True).stdout)
    assert explained["subject"] == 'Rollout "web"'
    assert [(each["candidate"], each["applies"]) for each in explained["containers"]["app"]] == [
        ("Identity/vault", True)
    ]
    assert audit(cluster, "-n", shop) == {"Rollout/web": {"missed": 2}}

    with ThreadPoolExecutor() as controller:
        finished = controller.submit(argo.finish_restart, cluster.api, "web", shop)
        result = cluster.cli("audit", "-n", shop, "--restart", "--yes")
    finished.result()
    assert result.returncode == 0, result.stderr
    spec = cluster.api.get("Rollout", "web", shop)["spec"]
    assert spec.pop("restartAt")
    assert spec == rollout["spec"]


def test_one_that_a_restart_would_harm_is_left_alone(cluster, shop):
    argo.start(cluster.api, argo.rollout("single", shop, replicas=1))
    argo.start(cluster.api, argo.rollout("paused", shop, paused=True))
    argo.start(cluster.api, argo.rollout("dangling", shop, workloadRef={"kind": "Deployment", "name": "absent"}))
    argo.start(cluster.api, argo.rollout("odd", shop, strategy="canary"))
    give_token(cluster, shop)
    said = cluster.cli("audit", "-n", shop, "--restart", "--yes").stderr
    assert "single: Argo would stop its only pod" in said
    assert "paused: it is paused" in said
    assert "dangling: what its workloadRef names does not exist" in said
    assert "odd: it cannot be read: spec.strategy" in said
    assert [each["metadata"]["generation"] for each in cluster.api.list("Rollout", shop)] == [1] * 4
    assert "what its workloadRef names does not exist" in cluster.cli("explain", "rollout/dangling", "-n", shop).stderr


def test_a_restart_that_argo_does_not_finish_stops_the_others(cluster, shop):
    for name in "a", "b":
        argo.start(cluster.api, argo.rollout(name, shop))
    give_token(cluster, shop)
    said = cluster.cli("audit", "-n", shop, "--restart", "--yes", "--timeout=1").stderr
    assert f"Rollout {shop}/a did not roll out" in said
    assert ["restartAt" in each["spec"] for each in cluster.api.list("Rollout", shop)] == [True, False]
