"""It may touch pods only with fast rotation, and then only one annotation."""

from collections.abc import Iterator

import pytest

from tests.harness.api import Api, Object
from tests.harness.control_plane import ControlPlane
from tests.harness.waiting import eventually
from tests.integration.privileges.attempts import (
    BY_RBAC,
    CA_BUNDLE,
    EVERYWHERE,
    TENANT,
    documented,
    foreign,
    install,
    owner,
    permissions,
    refused,
    verbs,
)

REFRESHED = "identity-webhook.io/refreshed"


def new_pod(admin: Api, **metadata: object) -> str:
    spec = {"containers": [{"name": "app", "image": "app"}]}
    return admin.create(foreign("Pod", TENANT, **metadata) | {"spec": spec})["metadata"]["name"]


def refresh(api: Api, pod: str, value: str = "1") -> Object:
    return api.patch("Pod", pod, TENANT, {"metadata": {"annotations": {REFRESHED: value}}})


def test_by_default_it_cannot_touch_pods(admin: Api, webhook: Api) -> None:
    with refused(BY_RBAC):
        refresh(webhook, new_pod(admin))


class TestFastRotation:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def enabled(cls, cluster: ControlPlane, webhook: Api) -> Iterator[None]:
        install(cluster, "--set=fastRotation.enabled=true")
        eventually(lambda: "patch" in permissions(webhook, TENANT)["pods"])
        yield
        install(cluster)
        eventually(lambda: "patch" not in permissions(webhook, TENANT)["pods"])

    def test_it_adds_only_patch(self, webhook: Api) -> None:
        assert permissions(webhook, TENANT) == verbs(EVERYWHERE | CA_BUNDLE | {"pods": "list watch patch"})
        assert permissions(webhook, TENANT) == documented(TENANT, "selfManaged", "fastRotation")

    @pytest.mark.parametrize("annotations", [{}, {"team": "shop"}])
    def test_it_sets_and_replaces_the_annotation(self, admin: Api, webhook: Api, annotations: Object) -> None:
        pod = new_pod(admin, annotations=annotations)
        for value in "12":
            assert refresh(webhook, pod, value)["metadata"]["annotations"] == annotations | {REFRESHED: value}

    @pytest.mark.parametrize(
        "patch",
        [
            {"spec": {"activeDeadlineSeconds": 1}},
            {"metadata": {"labels": {"app": "other"}}},
            {"metadata": {"labels": None}},
            {"metadata": {"annotations": {REFRESHED: "1", "new": "value"}}},
            {"metadata": {"annotations": {"team": "other"}}},
            {"metadata": {"annotations": {"team": None}}},
            {"metadata": {"annotations": None}},
            {"metadata": {"finalizers": ["example.com/stay"]}},
        ],
        ids=str,
    )
    def test_it_changes_nothing_else(self, admin: Api, webhook: Api, patch: Object) -> None:
        pod = new_pod(admin, labels={"app": "web"}, annotations={"team": "shop"})
        with refused("only the annotation"):
            webhook.patch("Pod", pod, TENANT, patch)

    def test_it_cannot_change_an_image(self, admin: Api, webhook: Api) -> None:
        path = admin.path("Pod", new_pod(admin), TENANT)
        patch = [{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}]
        with refused("only the annotation"):
            webhook.request("PATCH", path, patch, headers={"Content-Type": "application/json-patch+json"})

    def test_it_cannot_change_an_owner(self, admin: Api, webhook: Api) -> None:
        # Two admission plugins refuse this, and either may answer first.
        with refused("(only the annotation|cannot set an ownerRef)"):
            webhook.patch("Pod", new_pod(admin), TENANT, {"metadata": {"ownerReferences": [owner()]}})
