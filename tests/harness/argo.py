"""Argo Rollouts' kind, with the part of its schema that matters here. Its controller is not installed."""

from tests.harness import objects
from tests.harness.waiting import eventually

API_VERSION = "argoproj.io/v1alpha1"
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_SPEC = _ANYTHING | {"properties": {"restartAt": {"type": "string", "format": "date-time"}}}
_VERSION = {
    "name": "v1alpha1",
    "served": True,
    "storage": True,
    "subresources": {"status": {}},
    "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": _SPEC, "status": _ANYTHING}}},
}


def define_rollouts(api):
    names = {"kind": "Rollout", "plural": "rollouts"}
    spec = {"group": "argoproj.io", "scope": "Namespaced", "names": names, "versions": [_VERSION]}
    definition = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    api.apply(definition | {"metadata": {"name": "rollouts.argoproj.io"}})
    eventually(lambda: api.list("Rollout") is not None)


def rollout(name, namespace, replicas=2, **spec):
    """With a `workloadRef`, it has no template."""
    own = objects.deployment(name, namespace, replicas=replicas)
    if "workloadRef" in spec:
        del own["spec"]["template"]
    spec = own["spec"] | {"strategy": {"canary": {}}} | spec
    return own | {"apiVersion": API_VERSION, "kind": "Rollout", "spec": spec}


def start(api, document):
    """Creates the Rollout, and the ReplicaSet and status that its controller would."""
    created, replicas = api.create(document), document["spec"]["replicas"]
    name, namespace, uid = (created["metadata"][field] for field in ("name", "namespace", "uid"))
    replica_set = objects.deployment(name, namespace, replicas=replicas) | {"kind": "ReplicaSet"}
    owner = {"apiVersion": API_VERSION, "kind": "Rollout", "name": name, "uid": uid, "controller": True}
    replica_set["metadata"]["ownerReferences"] = [owner]
    api.create(replica_set)
    eventually(lambda: len(api.list("Pod", namespace, f"app={name}")) == replicas)
    report(api, created)


def finish_restart(api, name, namespace):
    """Waits for `restartAt`, and answers as the controller does: it replaces the pods, and sets `restartedAt`."""
    asked = eventually(lambda: (found := api.get("Rollout", name, namespace))["spec"].get("restartAt") and found, 60)
    for pod in api.list("Pod", namespace, f"app={name}"):
        api.delete("Pod", pod["metadata"]["name"], namespace)
    eventually(lambda: len(api.list("Pod", namespace, f"app={name}")) == asked["spec"]["replicas"])
    report(api, asked, restartedAt=asked["spec"]["restartAt"])


def report(api, stored, **status):
    metadata = stored["metadata"]
    counts = dict.fromkeys(("replicas", "updatedReplicas", "availableReplicas"), stored["spec"]["replicas"])
    status = counts | {"observedGeneration": str(metadata["generation"]), "phase": "Healthy"} | status
    api.patch("Rollout", metadata["name"], metadata["namespace"], {"status": status}, subresource="status")
