"""Which pods start while no replica answers."""

import itertools
from collections.abc import Iterator

import pytest

from tests.harness.api import Object
from tests.harness.chart import Helm
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import INJECT, NAME
from tests.harness.waiting import eventually
from tests.integration.chart.checks import close_shop, is_refused, label_namespace, pod

SERIAL = itertools.count()
MIRROR = {"kubernetes.io/config.mirror": "hash"}


@pytest.fixture(scope="module", autouse=True)
def installed(cluster: ControlPlane) -> Iterator[None]:
    helm = Helm(cluster, 3)
    helm.install("excludeNamespaces={legacy}")
    close_shop(cluster.api)
    yield
    helm("uninstall")


def failed_open(cluster: ControlPlane, created: Object, verb: str = "create") -> set[str]:
    """The webhooks that the API server tried and then ignored, from its audit log."""
    wanted = verb, created["metadata"]["name"]
    events = cluster.audit_events
    event = eventually(lambda: [e for e in events() if (e["verb"], e.get("objectRef", {}).get("name")) == wanted])[0]
    return {hook.split(".")[0] for key, hook in event["annotations"].items() if key.startswith("failed-open.")}


@pytest.mark.parametrize(
    ("namespace", "inject", "tried"),
    [
        ("lenient", "best-effort", {"best-effort"}),
        ("kube-system", "enabled", {"kube-system"}),
        ("kube-system", "best-effort", {"kube-system"}),
        ("kube-system", None, set()),
        ("unlabelled", None, set()),
        ("mistyped", "true", set()),
        ("legacy", "enabled", set()),
        ("legacy", "best-effort", set()),
        (NAME, "enabled", set()),
        (NAME, "best-effort", set()),
    ],
)
def test_pods_start(cluster: ControlPlane, namespace: str, inject: str | None, tried: set[str]) -> None:
    label_namespace(cluster.api, namespace, inject)

    def create() -> bool:
        created = cluster.api.create(pod(namespace, name=f"app-{next(SERIAL)}"))
        return failed_open(cluster, created) == tried

    # The API server reads a namespace's labels from a cache.
    assert eventually(create)


def test_an_enabled_namespace_refuses_all_but_disabled_pods(cluster: ControlPlane) -> None:
    assert is_refused(cluster.api, pod("shop", annotations={"team": "shop"}))
    assert is_refused(cluster.api, pod("shop", annotations=MIRROR))
    assert not is_refused(cluster.api, pod("shop", labels={INJECT: "disabled"}, annotations=MIRROR))


@pytest.mark.parametrize("label", ["enabled", "best-effort"])
def test_the_control_planes_mirror_pods_do_not_wait_for_us(cluster: ControlPlane, label: str) -> None:
    label_namespace(cluster.api, "kube-system", label)

    def tried(**metadata: object) -> set[str]:
        return failed_open(cluster, cluster.api.create(pod("kube-system", name=f"app-{next(SERIAL)}", **metadata)))

    eventually(lambda: tried() == {"kube-system"})
    assert tried(annotations=MIRROR) == set()


def test_mirror_pods_can_be_exempt_everywhere(cluster: ControlPlane) -> None:
    helm = Helm(cluster, 3)
    helm.install("excludeNamespaces={legacy}", "exemptMirrorPods=true")
    try:
        eventually(lambda: not is_refused(cluster.api, pod("shop", annotations=MIRROR)))
        assert is_refused(cluster.api, pod("shop"))
    finally:
        helm.install("excludeNamespaces={legacy}")
        eventually(lambda: is_refused(cluster.api, pod("shop", annotations=MIRROR)))


def test_a_running_pod_can_be_debugged(cluster: ControlPlane) -> None:
    created = cluster.api.create(pod("shop", name="debugged", labels={INJECT: "disabled"}))
    path = cluster.api.path("Pod", "debugged", "shop")
    running = cluster.api.request("PUT", path, created | {"metadata": {"name": "debugged"}})
    debugger = {"spec": {"ephemeralContainers": [{"name": "debugger", "image": "shell"}]}}
    cluster.api.patch("Pod", "debugged", "shop", debugger, subresource="ephemeralcontainers")
    assert failed_open(cluster, running, "patch") == {"ephemeral-containers"}
