"""Reviews to send, and the check of a reply."""

import base64
import json
import ssl
import uuid
from http.client import HTTPSConnection
from typing import NamedTuple

import jsonpatch

from tests.bench.pods import compact
from tests.harness import objects
from tests.harness.installation import RECORD

HEADERS = {"Content-Type": "application/json"}


class Change(NamedTuple):
    """What every container must gain."""

    env: dict
    mount_paths: frozenset

    def __or__(self, other):
        return Change(self.env | other.env, self.mount_paths | other.mount_paths)


NO_CHANGE = Change({}, frozenset())


class Review(NamedTuple):
    body: bytes
    change: Change

    def verify(self, reply):
        """The patch must make the change, and no other."""
        request, response = json.loads(self.body)["request"], json.loads(reply)["response"]
        assert (response["uid"], response["allowed"]) == (request["uid"], True), response
        assert "patch" in response, response
        assert not response.get("warnings"), response["warnings"]
        pod = json.loads(self.body)["request"]["object"]
        jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response["patch"])), in_place=True)
        assert _undo(pod, self.change) == request["object"], "The patch changes more than it should."


def review(pod, change):
    kind, resource = {"group": "", "version": "v1", "kind": "Pod"}, {"group": "", "version": "v1", "resource": "pods"}
    user = {
        "username": "system:serviceaccount:kube-system:replicaset-controller",
        "groups": ["system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"],
    }
    fields = {"resource": resource, "requestKind": kind, "requestResource": resource, "userInfo": user, "dryRun": False}
    document = objects.review(pod, pod["metadata"]["namespace"], uid=str(uuid.uuid4()), oldObject=None, **fields)
    return Review(compact(document).encode(), change)


def _undo(pod, change):
    volumes = set()
    for container in pod["spec"]["containers"]:
        env = _take(container["env"], "name", change.env)
        assert {each["name"]: each["value"] for each in env} == change.env, env
        volumes |= {each["name"] for each in _take(container["volumeMounts"], "mountPath", change.mount_paths)}
    _take(pod["spec"]["volumes"], "name", volumes)
    return without_record(pod)


def _take(items, key, wanted):
    taken = [each for each in items if each[key] in wanted]
    assert sorted(each[key] for each in taken) == sorted(wanted), f"Expected {sorted(wanted)}, and found {taken}."
    items[:] = [each for each in items if each[key] not in wanted]
    return taken


def without_record(pod):
    annotations = pod["metadata"].pop("annotations", {})
    annotations.pop(RECORD, None)
    pod["metadata"] |= {"annotations": annotations} if annotations else {}
    return pod


def client_tls():
    """Like wrk, it checks no certificate: the server is our own child, on loopback."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class Connection(HTTPSConnection):
    def __init__(self, port):
        super().__init__("127.0.0.1", port, timeout=30, context=client_tls())

    def ask(self, body):
        self.post(body)
        return self.reply()

    def post(self, body):
        self.request("POST", "/mutate", body, HEADERS)

    def reply(self):
        response = self.getresponse()
        body = response.read()
        assert response.status == 200, f"Status {response.status}: {body[:300]}"
        return body
