"""Creating an 11 KB pod through a real API server, one at a time, by turns in three namespaces."""

import time

from tests.bench import pods
from tests.bench.cluster import installed
from tests.bench.configuration import annotated_account, aws_change
from tests.bench.policy import policy_and_binding
from tests.bench.report import Figure, percentile
from tests.harness import objects
from tests.harness.waiting import eventually

NONE, OURS, POLICY = "no webhook", "our webhook", "MutatingAdmissionPolicy"
_WARM_UP = 20


def measure(settings):
    with installed(settings.directory) as installation:
        namespaces = _prepare(installation)
        rounds = [
            _create_one_in_each(installation.api, namespaces, number)
            for number in range(_WARM_UP + settings.pick(full=1000, quick=50))
        ][_WARM_UP:]
    for rank in (50, 99):
        baseline = percentile([each[NONE] for each in rounds], rank)
        for name in namespaces:
            value = percentile([each[name] for each in rounds], rank)
            note = f"{len(rounds):,} pods each" if name == NONE else f"{value - baseline:+.2f} ms"
            yield Figure(f"p{rank}, {name}", value, "ms", note=note)


def _prepare(installation):
    api = installation.api
    namespaces = {name: installation.namespace("enabled" if name == OURS else None) for name in (NONE, OURS, POLICY)}
    for namespace in namespaces.values():
        api.create(annotated_account(namespace=namespace))
    for document in policy_and_binding(installation.control_plane.version, namespaces[POLICY], aws_change()):
        api.create(document)
    eventually(lambda: "AWS_ROLE_ARN" in objects.env(api.create(_pod(0, namespaces[POLICY]), dry_run=True)))
    return namespaces


def _create_one_in_each(api, namespaces, number):
    """Milliseconds for each. The order rotates, so that none always follows the same one."""
    names, milliseconds, created = list(namespaces), {}, {}
    for name in names[number % 3 :] + names[: number % 3]:
        pod, started = _pod(number, namespaces[name]), time.perf_counter()
        created[name] = api.create(pod)
        milliseconds[name] = (time.perf_counter() - started) * 1000
    assert aws_change().env.items() <= objects.env(created[OURS]).items()
    assert "AWS_ROLE_ARN" not in objects.env(created[NONE])
    assert created[OURS]["spec"] == created[POLICY]["spec"], "The policy and the webhook made different pods."
    return milliseconds


def _pod(number, namespace):
    pod = pods.pod(pods.MEDIUM, number, namespace)
    del pod["metadata"]["managedFields"]  # the API server writes its own
    return pod
