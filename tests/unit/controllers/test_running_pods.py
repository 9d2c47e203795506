"""What the leader makes of pods' metadata, on plain values."""

import asyncio
import hashlib
import json
import time
from dataclasses import replace

import pytest

from webhook.bundles.files import LARGEST_BUNDLE, Contents
from webhook.controllers.copies import files_for
from webhook.controllers.pods.running import RunningPods
from webhook.controllers.pods.usage import Usages
from webhook.inspection.contents import PresentContents, seconds
from webhook.pki.read import public_roots
from webhook.resources import names
from webhook.resources.core import Metadata, Namespace, Object
from webhook.resources.kinds import CLUSTER_CA_BUNDLE
from webhook.resources.parse import parse
from webhook.state.cluster import ClusterState

EARLY, CREATED, BETWEEN, CHANGED, LATE = (f"2026-01-0{day}T00:00:00Z" for day in range(1, 6))


def corp(status=None, **spec):
    spec = {"usage": "Trust", "namespaceSelector": {}, "sources": [{"inline": "?"}], **spec}
    return parse(CLUSTER_CA_BUNDLE, Metadata("corp", creation_timestamp=CREATED), spec, status)


FIRST = corp().revision


def test_a_revision_is_a_stored_format_that_no_default_and_no_selector_changes():
    assert hashlib.sha256(b'[{"usage":"Trust"},null]').hexdigest()[:10] == FIRST
    assert corp(fileName="ca.crt", podSelector={}, priority=3, restart="OnChange", overlap="1h").revision == FIRST
    assert corp(java=True).revision != FIRST


@pytest.mark.parametrize(
    ("spec", "recorded", "created", "is_present"),
    [
        ({}, "new", BETWEEN, True),  # as the first release wrote it
        ({}, "old", LATE, False),  # by a replica whose cache was behind
        ({}, "stale", LATE, False),
        ({}, "", BETWEEN, False),  # before the first build
        ({}, "", LATE, True),
        ({}, f"new+{corp(java=True).revision}", LATE, False),  # an edit was undone
        ({"java": True}, "new", LATE, False),
        ({"java": True}, f"new+{corp(java=True).revision}", EARLY, True),
    ],
)
def test_whether_a_pod_started_with_the_present_contents(spec, recorded, created, is_present):
    resource = corp({"digest": "new", "changedAt": CHANGED, "firstRevision": FIRST}, **spec)
    assert PresentContents.of(resource).were_given(recorded, seconds(created)) is is_present


def test_a_pod_that_is_older_than_the_object_got_another_of_that_name():
    present = PresentContents.of(corp({"firstRevision": FIRST}))
    assert [present.were_given("", seconds(each)) for each in (EARLY, CREATED)] == [False, True]


def pod(namespace, name, got):
    return Object(Metadata(name, namespace, annotations={names.INJECTED: json.dumps({"got": got})}))


def cluster_of(**opted_in):
    state, pods = ClusterState(None, "home"), RunningPods(None)
    for name, value in opted_in.items():
        state.namespaces[name] = Namespace(name, {names.INJECT: value})
    return state, pods, Usages(state, pods)


def test_a_namespace_with_huge_records_costs_only_itself():
    _, pods, usages = cluster_of(shop="enabled", hostile="disabled")
    resource = corp({"digest": "new", "firstRevision": FIRST})
    for number in range(20):
        pods.put(pod("hostile", f"pod-{number}", {f"ClusterCABundle/{number}-{each}": "" for each in range(4000)}))
    pods.put(pod("shop", "web", {"ClusterCABundle/corp": "new"}))
    assert {group.like.namespace for group in pods.unread} == {"hostile"}
    usage = asyncio.run(usages.of(resource))
    assert (usage.pods, usage.outdated) == (1, {})

    for name in list(pods.known()):
        pods.remove(name)
    assert (pods.groups, pods.unread, list(pods.namespaces)) == ({}, [], [])


def test_nothing_is_released_until_every_pod_from_before_the_change_has_been_seen():
    state, pods, usages = cluster_of(shop="enabled")
    resource = corp({"firstRevision": FIRST})
    usages.note(resource, ["shop"])
    state.namespaces["shop"] = Namespace("shop", {})
    edited = replace(resource, spec=corp(java=True).spec)

    def held(seen_until):
        pods.seen_until = seen_until
        found = asyncio.run(usages.of(edited)).held
        return found.former_namespaces, found.earlier_revisions(["shop"])

    assert held(0) == held(time.monotonic()) == ({"shop"}, {"shop": {FIRST}})
    assert held(time.monotonic() + 5) == (set(), {})


def test_old_keys_give_way_to_the_present_ones_in_a_full_copy():
    keys = ("ca.crt", *(f"old-{number}.crt" for number in range(20)))
    files = files_for(Contents(public_roots(), "ca.crt", java=False), keys)
    assert tuple(files) == keys[: LARGEST_BUNDLE // len(files["ca.crt"])] != keys
