"""What a real API server lets the shipped ServiceAccount do, with the chart's RBAC and admission policy.

The chart goes into a namespace other than the default, so that a hard-coded name would show.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing

import pytest

from tests.harness.api import Api, ApiError, Object
from tests.harness.control_plane import ControlPlane
from tests.harness.programs import PROJECT
from tests.harness.waiting import eventually

NAME = "identity-webhook"
HOME, GRANTED, TENANT = "platform", "granted", "tenant"
MANAGED = {"app.kubernetes.io/managed-by": NAME}
REFRESHED = "identity-webhook.io/refreshed"
REGISTRATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
BY_RBAC = 'User "system:serviceaccount:platform:identity-webhook" cannot'
READ = "get list watch"
OUR_KINDS = ["cabundles", "clustercabundles", "identities", "clusteridentities"]

serial = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    with ControlPlane(tmp_path_factory.mktemp("privileges"), real_services=True) as cluster:
        for name in HOME, GRANTED, TENANT:
            cluster.api.create({"kind": "Namespace", "metadata": {"name": name}})
        install(cluster)
        eventually(lambda: cluster.api.find("ServiceAccount", "default", TENANT))
        yield cluster


@pytest.fixture(scope="module")
def admin(cluster: ControlPlane) -> Api:
    return cluster.api


@pytest.fixture(scope="module")
def webhook(cluster: ControlPlane) -> Iterator[Api]:
    with closing(Api.from_kubeconfig(cluster.service_account_kubeconfig(HOME, NAME))) as api:
        # The API server loads a new policy within a second or so.
        eventually(lambda: "ValidatingAdmissionPolicy" in refusal(lambda: api.create(foreign("ConfigMap"), True)))
        yield api


def install(cluster: ControlPlane, *options: str) -> None:
    chart = PROJECT / "manifests/chart"
    cluster.helm("upgrade", "--install", NAME, chart, "-n", HOME, f"--set=secretNamespaces={{{GRANTED}}}", *options)


def refused(message: str) -> AbstractContextManager[object]:
    return pytest.raises(ApiError, match=f"^403: .*{message}")


def refusal(call: Callable[[], object]) -> str:
    try:
        call()
    except ApiError as error:
        return error.message
    return ""


def owner(**changes: object) -> Object:
    return {
        "apiVersion": "identity-webhook.io/v1alpha1",
        "kind": "ClusterCABundle",
        "name": "corp",
        "uid": "00000000-0000-0000-0000-000000000000",
        "controller": True,
    } | changes


def foreign(kind: str, namespace: str = GRANTED, **metadata: object) -> Object:
    return {"kind": kind, "metadata": {"name": f"{NAME}-{next(serial)}", "namespace": namespace} | metadata}


def managed(kind: str, namespace: str = GRANTED, **metadata: object) -> Object:
    return foreign(kind, namespace, **{"labels": MANAGED, "ownerReferences": [owner()]} | metadata)


def replace(api: Api, obj: Object, **metadata: object) -> Object:
    path = api.path(obj["kind"], obj["metadata"]["name"], obj["metadata"]["namespace"])
    return api.request("PUT", path, obj | {"metadata": obj["metadata"] | metadata})


def delete(api: Api, obj: Object) -> None:
    api.delete(obj["kind"], obj["metadata"]["name"], obj["metadata"]["namespace"])


def permissions(api: Api, namespace: str) -> dict[str, set[str]]:
    """The verbs for each `resource` or `resource:name`, apart from the self-reviews that everyone may make."""
    review = api.create({"kind": "SelfSubjectRulesReview", "spec": {"namespace": namespace}})
    found: dict[str, set[str]] = {}
    for rule in review["status"]["resourceRules"]:
        for resource, name in itertools.product(rule["resources"], rule.get("resourceNames", [""])):
            if not resource.startswith("selfsubject"):
                found.setdefault(f"{resource}:{name}".rstrip(":"), set()).update(rule["verbs"])
    return found


def verbs(table: dict[str, str]) -> dict[str, set[str]]:
    return {resource: set(names.split()) for resource, names in table.items()}


EVERYWHERE = {
    **dict.fromkeys(["namespaces", "serviceaccounts", *OUR_KINDS], READ),
    **{f"{kind}/status": "patch" for kind in OUR_KINDS},
    "configmaps": f"{READ} create update delete",
    "events": "create",
    "replicasets": "get",
    "jobs": "get",
}
AT_HOME = {"secrets": READ, "leases": "create", f"leases:{NAME}": "get update"}
CA_BUNDLE = {f"mutatingwebhookconfigurations:{NAME}": f"{READ} patch"}


@pytest.mark.parametrize(
    ("namespace", "extra"),
    [
        (TENANT, {}),
        (GRANTED, {"secrets": f"{READ} create update delete"}),
        (HOME, AT_HOME | {"secrets": f"{READ} create", f"secrets:{NAME}-tls": "update"}),
    ],
)
def test_it_has_exactly_these_permissions(webhook: Api, namespace: str, extra: dict[str, str]) -> None:
    assert permissions(webhook, namespace) == verbs(EVERYWHERE | CA_BUNDLE | extra)


def test_it_reads_secrets_only_at_home_and_where_granted(admin: Api, webhook: Api) -> None:
    for namespace in HOME, GRANTED, TENANT:
        admin.create(foreign("Secret", namespace, name="password"))
    assert webhook.get("Secret", "password", HOME)
    assert webhook.get("Secret", "password", GRANTED)
    with refused(BY_RBAC):
        webhook.get("Secret", "password", TENANT)
    with refused(BY_RBAC):
        webhook.list("Secret")


def test_at_home_it_changes_only_the_serving_secret(admin: Api, webhook: Api) -> None:
    serving = webhook.create(foreign("Secret", HOME, name=f"{NAME}-tls"))
    assert replace(webhook, serving, annotations={"a": "b"})
    with refused(BY_RBAC):
        replace(webhook, admin.create(foreign("Secret", HOME)), annotations={"a": "b"})


@pytest.mark.parametrize("namespace", [HOME, GRANTED])
def test_it_cannot_mint_a_token(webhook: Api, namespace: str) -> None:
    secret = managed("Secret", namespace, annotations={"kubernetes.io/service-account.name": "default"})
    with refused("only Secrets of type Opaque"):
        webhook.create(secret | {"type": "kubernetes.io/service-account-token"})


@pytest.mark.parametrize("kind", ["ConfigMap", "Secret"])
class TestGeneratedObjects:
    @pytest.fixture
    def ours(self, admin: Api, kind: str) -> Object:
        """With an owner that exists, or the garbage collector would delete it."""
        spec = {"usage": "Trust", "namespaceSelector": {}, "hostPath": {"path": "/etc/ssl/certs", "type": "Directory"}}
        bundle = {"apiVersion": owner()["apiVersion"], "kind": "ClusterCABundle", "metadata": {"name": "corp"}}
        uid = admin.apply(bundle | {"spec": spec})["metadata"]["uid"]
        return managed(kind, ownerReferences=[owner(uid=uid)])

    def test_it_creates_changes_and_deletes_its_own(self, admin: Api, webhook: Api, ours: Object) -> None:
        changed = replace(webhook, webhook.create(ours) | {"data": {"ca.crt": "bmV3"}})
        assert changed["data"] == {"ca.crt": "bmV3"}
        delete(webhook, changed)
        assert admin.find(ours["kind"], ours["metadata"]["name"], GRANTED) is None

    def test_it_adopts_a_labelled_one(self, admin: Api, webhook: Api, ours: Object) -> None:
        orphan, owners = admin.create(foreign(ours["kind"], labels=MANAGED)), ours["metadata"]["ownerReferences"]
        assert replace(webhook, orphan, ownerReferences=owners)["metadata"]["ownerReferences"] == owners

    def test_it_cannot_take_over_or_delete_another(self, admin: Api, webhook: Api, kind: str) -> None:
        theirs = admin.create(foreign(kind))
        with refused("only objects labelled"):
            replace(webhook, theirs, labels=MANAGED, ownerReferences=[owner()])
        with refused("only objects labelled"):
            delete(webhook, theirs)

    def test_it_cannot_disguise_its_own(self, webhook: Api, ours: Object) -> None:
        with refused("only objects labelled"):
            replace(webhook, webhook.create(ours), labels={})

    @pytest.mark.parametrize("labels", [None, {"app.kubernetes.io/managed-by": "Helm"}])
    def test_a_new_one_needs_the_label(self, webhook: Api, kind: str, labels: Object | None) -> None:
        with refused("only objects labelled"):
            webhook.create(managed(kind, labels=labels))

    @pytest.mark.parametrize(
        "owners", [None, [owner(controller=False)], [owner(apiVersion="example.com/v1")], [owner(kind="Other")]]
    )
    def test_a_new_one_needs_our_controller(self, webhook: Api, kind: str, owners: list[Object] | None) -> None:
        with refused("one of its own resources controls"):
            webhook.create(managed(kind, ownerReferences=owners))


def test_only_a_secret_may_have_any_name(webhook: Api) -> None:
    assert webhook.create(managed("Secret", name="aso-credential"), dry_run=True)
    with refused("only ConfigMaps named"):
        webhook.create(managed("ConfigMap", "kube-system", name="aws-auth"))


def test_it_sends_events_only_in_its_own_name(webhook: Api) -> None:
    def event(source: str, reporter: str) -> Object:
        about = {"kind": "Deployment", "name": "web", "namespace": TENANT}
        fields = {"involvedObject": about, "source": {"component": source}, "reportingComponent": reporter}
        return foreign("Event", TENANT) | fields

    assert webhook.create(event(NAME, NAME))
    for source, reporter in ("kubelet", NAME), (NAME, "kubelet"):
        with refused("only in its own name"):
            webhook.create(event(source, reporter))


def patch_registration(api: Api, operation: str, path: str, value: object = None) -> Object:
    patch = [{"op": operation, "path": path, "value": value}]
    headers = {"Content-Type": "application/json-patch+json"}
    return api.request("PATCH", f"{REGISTRATIONS}/{NAME}", patch, headers=headers)


def test_it_lists_only_its_own_registration(webhook: Api) -> None:
    assert len(webhook.request("GET", REGISTRATIONS, params={"fieldSelector": f"metadata.name={NAME}"})["items"]) == 1
    with refused(BY_RBAC):
        webhook.request("GET", REGISTRATIONS)


def test_it_sets_and_replaces_ca_bundle(webhook: Api) -> None:
    for index, value in itertools.product(range(4), ["b2xk", "bmV3"]):
        patched = patch_registration(webhook, "add", f"/webhooks/{index}/clientConfig/caBundle", value)
        assert patched["webhooks"][index]["clientConfig"]["caBundle"] == value


@pytest.mark.parametrize(
    "change",
    [
        ("replace", "/webhooks/0/rules/0/resources", ["secrets"]),
        ("replace", "/webhooks/1/failurePolicy", "Fail"),
        ("replace", "/webhooks/0/namespaceSelector", {}),
        ("replace", "/webhooks/3/clientConfig/service/namespace", TENANT),
        ("replace", "/webhooks/0/clientConfig", {"url": "https://localhost/"}),
        ("replace", "/webhooks/0/name", "other.identity-webhook.io"),
        ("remove", "/webhooks/0/matchConditions"),
        ("remove", "/webhooks/0"),
        ("remove", "/webhooks"),
        ("add", "/metadata/labels/a", "b"),
        ("add", "/metadata/finalizers", ["example.com/stay"]),
    ],
    ids=lambda change: f"{change[0]} {change[1]}",
)
def test_it_changes_nothing_else_in_the_registration(webhook: Api, change: tuple[str, ...]) -> None:
    with refused("only caBundle"):
        patch_registration(webhook, *change)


def new_pod(admin: Api, **metadata: object) -> str:
    spec = {"containers": [{"name": "app", "image": "app"}]}
    return admin.create(foreign("Pod", TENANT, **metadata) | {"spec": spec})["metadata"]["name"]


def refresh(api: Api, pod: str, value: str = "1") -> Object:
    return api.patch("Pod", pod, TENANT, {"metadata": {"annotations": {REFRESHED: value}}})


def test_by_default_it_cannot_touch_pods(admin: Api, webhook: Api) -> None:
    with refused(BY_RBAC):
        refresh(webhook, new_pod(admin))


@pytest.mark.usefixtures("webhook")
def test_the_policy_leaves_everyone_else_alone(cluster: ControlPlane, admin: Api) -> None:
    admin.create(foreign("ServiceAccount", TENANT, name=NAME))
    cluster.kubectl("create", "rolebinding", "x", "-n", TENANT, "--clusterrole=edit", f"--serviceaccount=tenant:{NAME}")
    with closing(Api.from_kubeconfig(cluster.service_account_kubeconfig(TENANT, NAME))) as namesake:
        assert eventually(lambda: namesake.create(foreign("ConfigMap", TENANT, name="settings")))


@pytest.mark.parametrize(("role", "writes"), [("view", False), ("edit", True), ("admin", True)])
def test_built_in_roles_cover_the_namespaced_kinds(cluster: ControlPlane, role: str, writes: bool) -> None:
    cluster.kubectl("create", "rolebinding", role, "-n", TENANT, f"--clusterrole={role}", f"--user={role}-user")
    expected = f"{READ} create update patch delete deletecollection" if writes else READ
    with closing(Api.from_kubeconfig(cluster.user_kubeconfig(f"{role}-user"))) as user:
        eventually(lambda: permissions(user, TENANT).get("identities") == set(expected.split()))
        ours = {name: found for name, found in permissions(user, TENANT).items() if name.split("/")[0] in OUR_KINDS}
    assert ours == verbs({"cabundles": expected, "identities": expected})


class TestFastRotation:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def enabled(cls, cluster: ControlPlane, webhook: Api) -> Iterator[None]:
        install(cluster, "--set=fastRotation.enabled=true")
        eventually(lambda: "pods" in permissions(webhook, TENANT))
        yield
        install(cluster)
        eventually(lambda: "pods" not in permissions(webhook, TENANT))

    def test_it_adds_only_list_and_patch(self, webhook: Api) -> None:
        assert permissions(webhook, TENANT) == verbs(EVERYWHERE | CA_BUNDLE | {"pods": "list patch"})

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


def test_a_mounted_certificate_needs_fewer_permissions(cluster: ControlPlane, webhook: Api) -> None:
    ca_bundle = f"--set-file=servingCertificate.caBundle={cluster.ca_file}"
    install(cluster, "--set=servingCertificate.mode=secret", ca_bundle)
    try:
        assert eventually(lambda: permissions(webhook, HOME) == verbs(EVERYWHERE | AT_HOME))
    finally:
        install(cluster)
        eventually(lambda: CA_BUNDLE.keys() <= permissions(webhook, HOME).keys())
