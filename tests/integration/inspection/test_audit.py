"""`audit` against the real API server."""

import json

import pytest

from tests.harness import objects
from tests.harness.auditing import audit, deploy
from tests.harness.certificates import Authority
from tests.harness.identities import ROLE
from tests.harness.installation import INJECT, KINDS
from tests.harness.objects import pod, resource
from tests.harness.readiness import pods_become_ready


@pytest.fixture
def shop(cluster):
    namespace = cluster.namespace("best-effort")
    new_ca(cluster, namespace)
    return namespace


def new_ca(cluster, namespace):
    sources = [{"inline": Authority("corp").pem}]
    corp = resource("CABundle", "corp", namespace, podSelector={}, usage="Trust", sources=sources)
    cluster.wait_for_digest(cluster.apply(corp), namespace)


def test_nothing_is_reported_for_pods_that_are_up_to_date_or_opted_out(cluster, shop):
    cluster.api.create(pod("opted-out", shop, labels={INJECT: "disabled"}))
    cluster.api.create(pod("wants-none", shop, annotations={"identity-webhook.io/ca-bundles": "none"}))
    cluster.api.create(pod("finished", shop))
    cluster.api.patch("Pod", "finished", shop, {"status": {"phase": "Succeeded"}}, subresource="status")
    new_ca(cluster, shop)
    deploy(cluster, shop, "web")
    result = cluster.cli("audit", "-n", shop)
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr == f'Checked 3 opted-in pods in namespace "{shop}": nothing to report.\n'


def test_each_kind_of_finding_is_grouped_by_workload(cluster, shop):
    asks_for = {name: {"identity-webhook.io/identities": name} for name in ("changing", "going")}
    for name, annotations in asks_for.items():
        cluster.apply(resource("Identity", name, shop, token={"audience": "old"}))
        cluster.api.create(pod(name, shop, annotations=annotations))
    deploy(cluster, shop, "early")
    with cluster.down():
        deploy(cluster, shop, "unlucky")
    new_ca(cluster, shop)
    cluster.apply(resource("Identity", "changing", shop, token={"audience": "new"}))
    cluster.api.delete("Identity", "going", shop)

    expected = {
        "Deployment/early": {"old-bundle": 2},
        "Deployment/unlucky": {"missed": 2},
        "Pod/changing": {"outdated": 1},
        "Pod/going": {"would-fail": 1},
    }
    assert audit(cluster, "-n", shop) == expected
    assert expected.items() <= audit(cluster, "-A").items()


def test_a_pod_admitted_before_the_first_build_is_old_only_after_a_change(cluster):
    namespace = cluster.namespace("best-effort")
    bundle = resource(
        "CABundle", "corp", namespace, podSelector={}, usage="Trust", sources=[{"inline": Authority("a").pem}]
    )
    with cluster.down():
        cluster.api.create(bundle)
        injected = cluster.cli("inject", "-f", "-", "-o", "json", input=json.dumps(pod("web", namespace)), check=True)
        cluster.api.create(json.loads(injected.stdout))
    cluster.settle(bundle)
    assert audit(cluster, "-n", namespace) == {}
    new_ca(cluster, namespace)
    assert audit(cluster, "-n", namespace) == {"Pod/web": {"old-bundle": 1}}


def test_it_pages(cluster):
    namespace = cluster.namespace(None)
    for number in range(230):
        cluster.api.create(pod(f"p{number}", namespace))
    cluster.api.patch("Namespace", namespace, None, {"metadata": {"labels": {INJECT: "enabled"}}})
    new_ca(cluster, namespace)
    assert len(audit(cluster, "-n", namespace)) == 230
    cluster.api.delete("Namespace", namespace)


def test_restart_asks_and_rolls_one_at_a_time_and_spares_bare_pods(cluster, shop):
    for name in ("a", "b"):
        deploy(cluster, shop, name)
    bare = cluster.api.create(pod("bare", shop))
    new_ca(cluster, shop)

    def generations():
        return [each["metadata"]["generation"] for each in cluster.api.list("Deployment", shop)]

    declined = cluster.cli("audit", "-n", shop, "--restart", input="n\n")
    assert f"Deployment {shop}/a" in declined.stdout
    assert "Restart 2 workloads, one at a time?" in declined.stderr
    assert (declined.returncode, generations()) == (1, [1, 1])

    stuck = cluster.cli("audit", "-n", shop, "--restart", "--yes", "--timeout=1")
    assert "did not roll out" in stuck.stderr
    assert (stuck.returncode, generations()) == (1, [2, 1])

    with pods_become_ready(cluster, shop):
        cluster.cli("audit", "-n", shop, "--restart", input="y\n")
    assert audit(cluster, "-n", shop) == {"Pod/bare": {"old-bundle": 1}}
    assert cluster.api.delete("Pod", "bare", shop)["metadata"]["uid"] == bare["metadata"]["uid"]
    assert audit(cluster, "-n", shop) == {}


def test_restart_leaves_a_workload_whose_new_pods_would_fail(cluster, shop):
    cluster.apply(resource("Identity", "going", shop, azure={}))
    deploy(cluster, shop, "web", annotations={"identity-webhook.io/identities": "going"})
    cluster.api.delete("Identity", "going", shop)
    result = cluster.cli("audit", "-n", shop, "--restart", "--yes")
    assert f"Will not restart Deployment {shop}/web: its new pods could not be injected" in result.stderr
    assert cluster.api.get("Deployment", "web", shop)["metadata"]["generation"] == 1


def test_restart_leaves_a_workload_that_it_would_take_down(cluster, shop):
    for name in ("plain", "recreate"):
        deploy(cluster, shop, name)
    cluster.api.patch(
        "Deployment", "recreate", shop, {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}}
    )
    new_ca(cluster, shop)

    def restart():
        said = cluster.cli("audit", "-n", shop, "--restart", "--yes").stderr
        assert "Restarting" not in said
        return said

    with cluster.down():
        said = restart()
    assert "recreate: its Recreate strategy would stop all its pods" in said
    assert "plain: a dry run of its pod came back no better (missed)" in said
    cluster.apply(resource("Identity", "client", shop, podSelector={}, certificate={"secret": {"name": "absent"}}))
    assert 'plain: its new pods would wait for Secret "absent"' in restart()


def test_a_mistyped_namespace_is_an_error(cluster):
    result = cluster.cli("audit", "-n", "shopp")
    assert (result.returncode, result.stderr) == (1, 'error: Namespace "shopp" does not exist.\n')


def test_it_takes_the_cloud_flags_from_the_installation(cluster, shop):
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/app"}
    cluster.api.create(objects.service_account("app", shop, role))
    cluster.api.create(pod("web", shop, serviceAccountName="app"))
    assert audit(cluster, "-n", shop) == {"Pod/web": {"outdated": 1}}
    assert audit(cluster, "-n", shop, "--cloud-annotations=aws") == {}

    read = ["--verb=get,list", "--resource=pods,namespaces,serviceaccounts," + ",".join(KINDS)]
    cluster.kubectl("create", "clusterrole", shop, *read)
    cluster.kubectl("create", "clusterrolebinding", shop, f"--clusterrole={shop}", f"--user={shop}")
    auditor = cluster.cli("audit", "-n", shop, "--kubeconfig", cluster.control_plane.user_kubeconfig(shop))
    assert (auditor.stdout, "1 pod not checked: you may not read the webhook's" in auditor.stderr) == ("", True)

    def set_flag(operation):
        patch = [
            {"path": "/spec/template/spec/containers/0/args/1", "value": "--cloud-annotations=aws", "op": operation}
        ]
        cluster.kubectl(
            "-n", "identity-webhook", "patch", "deploy/identity-webhook", "--type=json", "-p", json.dumps(patch)
        )

    set_flag("add")
    try:
        assert audit(cluster, "-n", shop) == {}
    finally:
        set_flag("remove")


def test_a_pod_whose_own_entries_keep_a_file_from_it_is_incomplete(cluster, shop):
    cluster.apply(resource("Identity", "role", shop, podSelector={}, aws={"roleARN": ROLE}))
    mount = {"name": "own", "mountPath": "/var/run/secrets/eks.amazonaws.com/serviceaccount"}
    volumes = [{"name": "own", "emptyDir": {}}]
    deploy(cluster, shop, "web", containers=[objects.container(volumeMounts=[mount])], volumes=volumes)
    for name, variable in {"file": "AWS_WEB_IDENTITY_TOKEN_FILE", "role": "AWS_ROLE_ARN"}.items():
        cluster.api.create(pod(name, shop, containers=[objects.container(env=[{"name": variable, "value": "own"}])]))

    assert audit(cluster, "-n", shop) == {"Deployment/web": {"incomplete": 2}, "Pod/file": {"incomplete": 1}}
    result = cluster.cli("audit", "-n", shop, "--restart", "--yes")
    assert "its new pods would be no different" in " ".join(result.stderr.split())
