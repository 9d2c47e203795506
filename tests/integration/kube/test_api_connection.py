"""Staying in touch with the API server: an old cluster CA, tokens that rotate, and watches that fail."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager, closing

import pytest

from tests.harness import objects
from tests.harness.api import Api, ApiError
from tests.harness.certificates import Authority
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import HOME, NAME, Installation
from tests.harness.kubeconfig import write_kubeconfig
from tests.harness.pod_credentials import as_in_a_pod
from tests.harness.waiting import eventually
from tests.harness.webhook import Webhook
from webhook.kube.client import connect
from webhook.state.caches import AccountCache


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its CA has no key identifiers, which Python refuses by default from 3.13 on."""
    authority = Authority("kubernetes", key_identifiers=False)
    with (
        ControlPlane(tmp_path_factory.mktemp("connection"), authority=authority) as control_plane,
        Installation(control_plane) as installation,
    ):
        yield installation


def test_a_cluster_ca_without_key_identifiers_is_accepted(cluster):
    namespace = cluster.namespace()
    cluster.apply(objects.resource("Identity", "vault", namespace, podSelector={}, token={"audience": "vault"}))
    assert objects.env(cluster.api.create(objects.pod(namespace=namespace)))


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"tls-server-name": "other.test"}, "Hostname mismatch"),
        (
            {"certificate-authority-data": base64.b64encode(Authority("other").pem.encode()).decode()},
            "issuer",
        ),
    ],
    ids=["host", "chain"],
)
def test_the_api_server_is_still_verified(cluster, tmp_path, setting, complaint):
    config = json.loads(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= setting
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    result = cluster.cli("doctor", f"--kubeconfig={tmp_path}/kubeconfig")
    assert result.returncode == 1
    assert "CERTIFICATE_VERIFY_FAILED" in result.stderr
    assert complaint in result.stderr


def test_the_api_server_takes_us_for_whom_it_takes_kubectl(cluster, tmp_path):
    config, path = json.loads(cluster.control_plane.kubeconfig.read_text()), tmp_path / "kubeconfig"
    extra = {"example.com/reason": ["audit", "50%"]}
    config["users"][0]["user"] |= {"as": "zoë", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    path.write_text(json.dumps(config))

    async def who_am_i():
        async with connect(path) as client:
            return await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, dict)

    theirs = json.loads(cluster.control_plane.kubectl("auth", "whoami", "-o=json", f"--kubeconfig={path}").stdout)
    expected = {"username": "zoë", "uid": "7", "groups": ["dev", "ops", "system:authenticated"], "extra": extra}
    assert asyncio.run(who_am_i())["status"] == theirs["status"] == {"userInfo": expected}


def revocable_token(cluster, name):
    """It is valid for as long as the Secret of that name exists."""
    cluster.api.create(objects.secret(name, HOME, {}))
    request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": name}}}
    return cluster.api.request("POST", f"{cluster.api.path('ServiceAccount', NAME, HOME)}/token", request)["status"][
        "token"
    ]


def is_rejected(kubeconfig):
    with closing(Api.from_kubeconfig(kubeconfig)) as api:
        try:
            api.request("GET", "/api")
        except ApiError as error:
            return error.status == 401
    return False


@pytest.mark.parametrize("source", ["pod", "kubeconfig"])
def test_a_rotated_token_is_picked_up(cluster, tmp_path, source):
    control_plane, namespace = cluster.control_plane, cluster.namespace()

    def write(directory, token):
        directory.mkdir(exist_ok=True)
        (directory / "token").write_text(token)
        return write_kubeconfig(directory / "kubeconfig", control_plane.url, control_plane.authority.pem, token)

    old = revocable_token(cluster, source)
    options = {"env": {"KUBECONFIG": str(write(tmp_path, old))}}
    if source == "pod":
        options = as_in_a_pod(control_plane, old, tmp_path)

    with cluster.down(), Webhook(tmp_path, **options):
        write(tmp_path, cluster.api.token(HOME, NAME))
        cluster.api.delete("Secret", source, HOME)
        eventually(lambda: is_rejected(write(tmp_path / "old", old)), 60)

        # Writing the status takes a valid token.
        cluster.apply(objects.resource("Identity", "vault", namespace, token={"audience": "vault"}), timeout=90)


def test_a_replica_in_a_pod_does_not_load_the_kubernetes_client(cluster, tmp_path):
    options = as_in_a_pod(cluster.control_plane, cluster.api.token(HOME, NAME), tmp_path)
    options["env"]["PYTHONPROFILEIMPORTTIME"] = "1"
    with Webhook(tmp_path, **options) as replica:
        imported = {line.rpartition("|")[2].strip() for line in replica.log().splitlines()}
    assert "aiohttp" in imported
    assert "kubernetes" not in imported


def test_cache_age_grows_while_the_api_server_is_away(cluster):
    def age():
        return cluster.webhook.metric("cache_age_seconds", cache="namespaces")

    cluster.control_plane.stop_api_server()
    try:
        at_first = age()
        eventually(lambda: age() > at_first + 3)
        assert cluster.webhook.is_ready()  # Stale answers serve pods better than none.
        oldest = age()
    finally:
        cluster.control_plane.start_api_server()
    eventually(lambda: age() < oldest, 60)


class Accounts(AccountCache):
    """A real cache that gives up on a silent watch sooner, and notes why it lists again."""

    seconds = 3

    def __init__(self, client, namespace):
        self.store, self.failures = {}, []
        super().__init__(client, self.store, namespace)

    def failed(self, error):
        self.failures.append(error)
        return super().failed(error)

    async def holds(self, *names):
        await asyncio.to_thread(eventually, lambda: {name for _, name in list(self.store)} == set(names), 90)


class Relay:
    """Passes TCP on to a loopback port. `go_silent` loses the open connections' data, as a failed router does."""

    def __init__(self, port):
        self._port, self._open, self._silent = port, set(), set()

    def go_silent(self):
        self._silent |= self._open

    async def serve(self, reader, writer):
        self._open.add(writer)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)

        async def copy(source, target):
            while data := await source.read(2**16):
                if writer not in self._silent:
                    target.write(data)

        with closing(writer), closing(far_writer):
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)


@asynccontextmanager
async def running(cache):
    task = asyncio.create_task(cache.run())
    yield cache
    task.cancel()


def replace_account(cluster, namespace):
    cluster.api.delete("ServiceAccount", "old", namespace)
    cluster.api.create(objects.service_account("new", namespace))


@pytest.fixture
def namespace(cluster):
    name = cluster.namespace()
    cluster.api.create(objects.service_account("old", name))
    return name


def test_a_silent_watch_times_out_and_lists_again(cluster, namespace, tmp_path):
    token = cluster.api.token(HOME, NAME)

    async def scenario():
        relay = Relay(cluster.control_plane.port)
        listener = await asyncio.start_server(relay.serve, "127.0.0.1")
        url = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        kubeconfig = write_kubeconfig(tmp_path / "config", url, cluster.control_plane.authority.pem, token)
        with closing(listener):
            async with connect(kubeconfig) as client, running(Accounts(client, namespace)) as cache:
                await cache.holds("default", "old")
                relay.go_silent()
                replace_account(cluster, namespace)
                await cache.holds("default", "new")
                return cache.failures

    assert "Timeout" in str(asyncio.run(scenario())[0])


def test_a_watch_that_is_answered_410_lists_again(cluster, namespace):
    cluster.control_plane.stop_api_server()  # so that it forgets what came before
    cluster.control_plane.start_api_server()

    class FarBehind(Accounts):
        async def load(self):
            version = await super().load()
            if self.failures:
                return version
            replace_account(cluster, namespace)
            return "1"  # older than anything that the API server remembers

    async def scenario():
        async with connect(cluster.kubeconfig) as client, running(FarBehind(client, namespace)) as cache:
            await cache.holds("default", "new")
            return cache.failures

    assert asyncio.run(scenario())[0].status == 410
