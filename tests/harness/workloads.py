"""Workloads of every built-in kind, whose pods the real controller manager makes."""

from tests.harness import objects

NODE = "no-kubelet"


def workload(kind, name, namespace, replicas=1, **pod_fields):
    """A DaemonSet has one pod, once `add_node` has been called."""
    if kind == "Pod":
        return objects.pod(name, namespace, **pod_fields)
    document = objects.deployment(name, namespace, replicas=replicas, **pod_fields) | {"kind": kind}
    spec = document["spec"]
    if kind == "StatefulSet":
        spec["podManagementPolicy"] = "Parallel"
    if kind == "DaemonSet":
        del spec["replicas"]
        spec["template"]["spec"] |= {"nodeSelector": {NODE: ""}, "tolerations": [{"operator": "Exists"}]}
    if kind == "Job":
        spec["template"]["spec"]["restartPolicy"] = "Never"
        return document | {"apiVersion": "batch/v1", "spec": {"parallelism": replicas, "template": spec["template"]}}
    return document


def add_node(api):
    api.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE, "labels": {NODE: ""}}})
