"""Pods as the API server hands them to a webhook: defaulted, with its token mounted and managedFields filled in.

A pod grows through its containers, variables and mounts, which the webhook must read, and never through padding.
"""

import hashlib
import json
from typing import NamedTuple


class Shape(NamedTuple):
    containers: int
    variables: int  # in each container
    volumes: int  # each container mounts them all
    probes: bool = True


SMALL, MEDIUM, LARGE = Shape(1, 3, 0, probes=False), Shape(3, 11, 2), Shape(10, 59, 8)
SHAPES = {"2 KB": SMALL, "11 KB": MEDIUM, "115 KB": LARGE}

_SUBJECTS = ("DATABASE", "CACHE", "QUEUE", "SEARCH", "TRACING", "PAYMENTS", "MAIL")
# The field that identifies an item of each list, for managedFields.
_LIST_KEYS = {"containers": "name", "env": "name", "volumes": "name", "volumeMounts": "mountPath"}


def pod(shape, number, namespace="shop", account="app"):
    """Each number is another application, with its own names, labels and images."""
    app = f"app-{number}"
    spec = {
        "containers": [_container(shape, app, index) for index in range(shape.containers)],
        "volumes": [_volume(app, index) for index in range(shape.volumes)],
        "serviceAccountName": account,
        "restartPolicy": "Always",
        "dnsPolicy": "ClusterFirst",
        "schedulerName": "default-scheduler",
    }
    metadata = _metadata(shape, app, namespace)
    metadata["managedFields"] = [_managed_fields({"metadata": metadata, "spec": spec})]
    _mount_api_token(spec, f"kube-api-access-{_digest(app)[:5]}")
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _metadata(shape, app, namespace):
    revision = _digest(app)[:10]
    labels = {"app": app, "pod-template-hash": revision}
    metadata = {"generateName": f"{app}-{revision}-", "namespace": namespace, "labels": labels}
    if shape.probes:
        labels |= {"app.kubernetes.io/part-of": "shop", "app.kubernetes.io/version": "1.8.2", "team": "checkout"}
        metadata["annotations"] = {"checksum/config": _digest(revision), "prometheus.io/scrape": "true"}
    return metadata


def _container(shape, app, index):
    name = f"sidecar-{index}" if index else app
    container = {
        "name": name,
        "image": f"example.com/shop/{name}:1.8.2",
        "env": [_variable(app, each) for each in range(shape.variables)],
        "resources": {"limits": {"memory": "512Mi"}, "requests": {"cpu": "100m", "memory": "128Mi"}},
        "volumeMounts": [{"name": f"files-{each}", "mountPath": f"/etc/{app}/{each}"} for each in range(shape.volumes)],
        "imagePullPolicy": "IfNotPresent",
    }
    if shape.probes:
        container |= {
            "livenessProbe": _probe("/healthz", 8080 + index),
            "readinessProbe": _probe("/readyz", 8080 + index),
            "securityContext": {"runAsNonRoot": True, "allowPrivilegeEscalation": False},
        }
    return container


def _variable(app, index):
    subject = _SUBJECTS[index % len(_SUBJECTS)]
    if index % 5 == 4:
        reference = {"name": f"{app}-credentials", "key": subject.lower()}
        return {"name": f"{subject}_PASSWORD_{index}", "valueFrom": {"secretKeyRef": reference}}
    return {"name": f"{subject}_URL_{index}", "value": f"https://{subject.lower()}.shop.svc:8443/{app}"}


def _probe(path, port):
    return {"httpGet": {"path": path, "port": port, "scheme": "HTTP"}, "periodSeconds": 10, "failureThreshold": 3}


def _volume(app, index):
    return {"name": f"files-{index}", "configMap": {"name": f"{app}-{index}", "defaultMode": 420}}


def _mount_api_token(spec, name):
    namespace = {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace]}},
    ]
    spec["volumes"].append({"name": name, "projected": {"sources": sources, "defaultMode": 420}})
    for container in spec["containers"]:
        mount = {"name": name, "readOnly": True, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
        container["volumeMounts"].append(mount)


def _managed_fields(written):
    return {
        "manager": "kube-controller-manager",
        "operation": "Update",
        "apiVersion": "v1",
        "time": "2026-01-01T00:00:00Z",
        "fieldsType": "FieldsV1",
        "fieldsV1": _field_set(written),
    }


def _field_set(value, field=""):
    if isinstance(value, dict):
        return {f"f:{key}": _field_set(each, key) for key, each in value.items()}
    if key := _LIST_KEYS.get(field):
        return {f"k:{compact({key: item[key]})}": {".": {}} | _field_set(item) for item in value}
    return {}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()
