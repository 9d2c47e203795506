"""The delay that is added to creating an 11 KB pod through a real API server, one at a time, in shuffled turns."""

import base64
import json
import random
import statistics
import time
from contextlib import ExitStack, closing

from tests.bench import pods
from tests.bench.cluster import installed
from tests.bench.configuration import annotated_account, aws_change
from tests.bench.policy import policy_and_binding
from tests.bench.report import Figure, percentile
from tests.bench.reviews import Connection, review
from tests.bench.servers import AUTHORITY, Floor, Peer
from tests.harness import objects
from tests.harness.installation import HOME, NAME
from tests.harness.waiting import eventually

NONE, OURS, CONSTANT, PEER = "no webhook", "our webhook", "a constant server", "the peer"
POLICY = "MutatingAdmissionPolicy"
_MOST = {PEER: 1, CONSTANT: 1.15}  # our delay, over theirs
_WARM_UP = 20


def measure(settings):
    with installed(settings.directory) as installation, ExitStack() as servers:
        namespaces, order = _prepare(settings, installation, servers), random.Random(0)
        rounds = [
            _create_one_in_each(installation.api, namespaces, number, order)
            for number in range(_WARM_UP + settings.pick(full=1500, quick=50))
        ][_WARM_UP:]
    for rank in (50, 99):
        for name in namespaces:
            yield Figure(f"p{rank}, {name}", percentile([each[name] for each in rounds], rank), "ms")
    # Round by round, since the machine's speed drifts.
    added = {name: statistics.median(each[name] - each[NONE] for each in rounds) for name in namespaces if name != NONE}
    for name, delay in added.items():
        yield Figure(f"added by {name}", delay, "ms", note=f"median of {len(rounds):,} differences")
    for name in filter(added.__contains__, _MOST):
        yield Figure(f"added by {OURS} / by {name}", added[OURS] / added[name], "x", _MOST[name])


def _prepare(settings, installation, servers):
    """A namespace for each way to give a pod its role. Ours is reached through the shipped registration."""
    api, names = installation.api, [NONE, OURS, CONSTANT, POLICY, *([PEER] if settings.peer else [])]
    namespaces = {name: installation.namespace("enabled" if name == OURS else None) for name in names}
    for namespace in namespaces.values():
        api.create(annotated_account(namespace=namespace))
    for document in policy_and_binding(installation.control_plane.version, namespaces[POLICY], aws_change()):
        api.create(document)
    others = {CONSTANT: servers.enter_context(Floor(settings.directory, _our_patch(installation, namespaces[OURS])))}
    if settings.peer:
        probe = review(_pod(0, namespaces[PEER]), aws_change())
        others[PEER] = servers.enter_context(Peer(settings.peer, installation.control_plane, probe))
    for name, server in others.items():
        api.create(_plain_registration(namespaces[name], server))
    eventually(lambda: all(_has_role(api.create(_pod(0, namespaces[name]), dry_run=True)) for name in names[1:]))
    return namespaces


def _our_patch(installation, namespace):
    with closing(Connection(installation.webhook.port)) as connection:
        return json.loads(connection.ask(review(_pod(0, namespace), aws_change()).body))["response"]["patch"]


def _plain_registration(namespace, server):
    """The cheapest that there is, with one label to match. It goes through our Service, on another port."""
    webhook = {
        "name": f"{namespace}.example.com",
        "admissionReviewVersions": ["v1beta1" if isinstance(server, Peer) else "v1"],
        "sideEffects": "None",
        "clientConfig": {
            "service": {"namespace": HOME, "name": NAME, "port": server.port, "path": "/mutate"},
            "caBundle": base64.b64encode(AUTHORITY.pem.encode()).decode(),
        },
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
    }
    return {"kind": "MutatingWebhookConfiguration", "metadata": {"name": namespace}, "webhooks": [webhook]}


def _create_one_in_each(api, namespaces, number, order):
    """Milliseconds for each."""
    milliseconds, created = {}, {}
    for name in order.sample(list(namespaces), len(namespaces)):
        pod, started = _pod(number, namespaces[name]), time.perf_counter()
        created[name] = api.create(pod)
        milliseconds[name] = (time.perf_counter() - started) * 1000
    assert aws_change().env.items() <= objects.env(created[OURS]).items()
    assert [name for name in created if not _has_role(created[name])] == [NONE]
    assert created[OURS]["spec"] == created[POLICY]["spec"] == created[CONSTANT]["spec"], "They made different pods."
    return milliseconds


def _has_role(pod):
    return "AWS_ROLE_ARN" in objects.env(pod)


def _pod(number, namespace):
    pod = pods.pod(pods.MEDIUM, number, namespace)
    del pod["metadata"]["managedFields"]  # the API server writes its own
    return pod
