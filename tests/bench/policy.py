"""A MutatingAdmissionPolicy that makes the webhook's AWS change, with the role written into it."""

import json

from tests.harness.control_plane import GATED_APIS

_VOLUME = "aws-iam-token"
# CEL wants the values of a map to be of one type, unless each is marked dyn.
_TOKEN = '{"audience": dyn("sts.amazonaws.com"), "expirationSeconds": dyn(86400), "path": dyn("token")}'
_PROJECTED = f'{{"sources": [{{"serviceAccountToken": {_TOKEN}}}]}}'


def policy_and_binding(version, namespace, change):
    apis = GATED_APIS["MutatingAdmissionPolicy"]
    assert version >= min(apis), "This version of Kubernetes has no MutatingAdmissionPolicy."
    common = {"apiVersion": apis[max(since for since in apis if since <= version)], "metadata": {"name": "aws"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    spec = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": _expression(change)}}],
    }
    return [
        common | {"kind": "MutatingAdmissionPolicy", "spec": spec},
        common | {"kind": "MutatingAdmissionPolicyBinding", "spec": {"policyName": "aws"}},
    ]


def _expression(change):
    (directory,) = change.mount_paths
    mount = f'{{"name": dyn("{_VOLUME}"), "mountPath": dyn("{directory}"), "readOnly": dyn(true)}}'
    variables = [json.dumps({"name": name, "value": value}) for name, value in change.env.items()]
    volume = f'{{"name": dyn("{_VOLUME}"), "projected": dyn({_PROJECTED})}}'
    return " + ".join(
        [
            *(_add_to_containers(f"env/{index}", variable) for index, variable in enumerate(variables)),
            _add_to_containers("volumeMounts/-", mount),
            f'[JSONPatch{{op: "add", path: "/spec/volumes/-", value: {volume}}}]',
        ]
    )


def _add_to_containers(place, value):
    patch = f'JSONPatch{{op: "add", path: "/spec/containers/" + string(i) + "/{place}", value: {value}}}'
    return f"object.spec.containers.transformList(i, c, {patch})"
