"""Admission in this process, from a review's bytes to the patched pod, with jsonpatch as the oracle."""

import asyncio
import base64
import copy
import json
from typing import NamedTuple

import jsonpatch

from tests.harness import objects
from webhook.admission import Admission
from webhook.inject.annotated import CloudAnnotations
from webhook.server.handler import Handler
from webhook.state.files import FileState


class Answer(NamedTuple):
    pod: dict  # as it would be stored
    patch: list
    warnings: list
    refusal: str | None


def answer_of(reply, pod):
    response = reply["response"]
    patch = json.loads(base64.b64decode(response["patch"])) if "patch" in response else []
    refusal = None if response["allowed"] else response["status"]["message"]
    # Through JSON, so that no two containers share a list.
    patched = jsonpatch.apply_patch(json.loads(json.dumps(pod)), copy.deepcopy(patch))
    return Answer(patched, patch, response.get("warnings", []), refusal)


class Admitter:
    """`config` is what `--config` files would hold. What names no namespace is in "shop"."""

    def __init__(self, *config, clouds=(), **cloud_defaults):
        self.state = FileState("identity-webhook", "shop")
        assert self.state.add(list(config), "config") == []
        self._handler = Handler(Admission(self.state, CloudAnnotations(frozenset(clouds), **cloud_defaults)))

    def admit(self, pod, best_effort=False, **request):
        body = json.dumps(objects.review(pod, **request)).encode()
        return answer_of(json.loads(asyncio.run(self._handler.answer(body, best_effort))), pod)

    def inject(self, pod, **request):
        """The patched pod, which must be admitted, and which a second pass must leave alone."""
        answer = self.admit(pod, **request)
        assert answer.refusal is None
        assert self.admit(answer.pod, **request).patch == []
        return answer.pod
