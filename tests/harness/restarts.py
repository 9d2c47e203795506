"""Watching automatic restarts."""

import json

from tests.harness.certificates import Authority
from tests.harness.installation import HOME
from tests.harness.moved_clock import wait_until_idle
from tests.harness.objects import resource
from tests.harness.waiting import eventually
from tests.harness.workloads import workload

QUIET, TIMEOUT = 30, 600  # the defaults
_LONGEST_POLL = 11


def restarts(api, namespace, kinds=("Deployment",)):
    """How often each workload's spec has been changed."""
    found = (each["metadata"] for kind in kinds for each in api.list(kind, namespace))
    return {each["name"]: each["generation"] - 1 for each in found}


def all_events(api, namespace, reason):
    return [each for each in api.list("Event", namespace) if each["reason"] == reason]


def events(api, namespace, reason):
    """The message of each, by its workload."""
    return {each["involvedObject"]["name"]: each["message"] for each in all_events(api, namespace, reason)}


def condition(api, resource, name):
    metadata = resource["metadata"]
    status = api.get(resource["kind"], metadata["name"], metadata.get("namespace")).get("status", {})
    return next((each for each in status.get("conditions", ()) if each["type"] == name), {})


def journal(api, namespace):
    """The state of each workload's last restart."""
    stored = api.list("ConfigMap", HOME, f"identity-webhook.io/restarts-of={namespace}")
    entries = (entry for each in stored for entry in json.loads(each["data"]["restarts.json"]))
    return {entry["workload"][-1]: entry["state"] for entry in entries}


def look(webhook, clock, after=0):
    """Lets that many seconds pass. Returns once the leader has then looked for restarts, and sent any that it found."""
    eventually(lambda: webhook.metric("pods_followed"), 60)
    for seconds in filter(None, (after, _LONGEST_POLL)):
        wait_until_idle(webhook, "restarts")
        clock.advance(seconds)
    wait_until_idle(webhook, "restarts")


def bundle(kind="CABundle", namespace=None, **spec):
    """With a new CA each time."""
    spec = {"podSelector": {}, "usage": "Trust", "restart": "OnChange", "overlap": "0s"} | spec
    return resource(kind, "corp", namespace, sources=[{"inline": Authority("corp").pem}], **spec)


def start(cluster, namespace, *documents):
    for each in documents:
        cluster.api.create(each)
    for each in documents:
        kind, name = each["kind"], each["metadata"]["name"]
        ready = "numberReady" if kind == "DaemonSet" else "readyReplicas"
        eventually(lambda of=(kind, name, namespace), ready=ready: cluster.api.get(*of)["status"].get(ready))


def begin_restarts(cluster, clock, *namespaces):
    """Lets quiet periods pass until the first restart in any of them is written down."""
    clock.advance_until(lambda: any(journal(cluster.api, each) for each in namespaces), QUIET)


def impatient(name, namespace, **pod_fields):
    deployment = workload("Deployment", name, namespace, **pod_fields)
    deployment["spec"]["progressDeadlineSeconds"] = 3
    return deployment
