"""Two real replicas, in virtual time, beside an etcd that is as small for 40 namespaces as a usual one is for 1,000."""

import asyncio
import hashlib
import logging
from functools import partial

import pytest

from tests.harness import objects
from tests.harness.bundles import copy_name
from tests.harness.installation import HOME, INJECT, RECORD
from tests.model import replicas
from tests.model.cluster import Cluster
from tests.model.kubelet import data_of
from tests.model.scene import ROOTS
from tests.model.store import Ref, Refused
from tests.model.virtual_time import MINUTE, run_in_virtual_time
from webhook.controllers.bundles import announcer

QUOTA_MIB = 48
NAMESPACES = [f"team-{number:02}" for number in range(40)]
FIRST, LAST = NAMESPACES[0], NAMESPACES[-1]
WRITE_SECONDS = 0.5  # so that one change takes five seconds


def bundle(letters, name="corp", namespace=None, **spec):
    kind, sources = "CABundle" if namespace else "ClusterCABundle", [{"inline": ROOTS[each].pem} for each in letters]
    return objects.resource(kind, name, namespace, **{"usage": "Trust", "podSelector": {}, "sources": sources} | spec)


CORP = bundle("A")


class Crowded(Cluster):
    """Its API server takes a while over each copy."""

    async def admit_request(self, request):
        if request.is_write and request.ref.kind == "ConfigMap" and request.ref.namespace != HOME:
            await asyncio.sleep(WRITE_SECONDS)
        return await super().admit_request(request)

    def add_namespaces(self, *names):
        for name in names:
            self.store.create(objects.namespace(name, None if name == HOME else {INJECT: "enabled", "name": name}))
            self.store.create(objects.service_account("default", name))

    async def apply(self, resource, then=10):
        stored = self.store.find(Ref.of(resource))
        self.store.update(stored | {"spec": resource["spec"]}) if stored else self.store.create(resource)
        await asyncio.sleep(then)

    def status(self, resource=CORP):
        return self.store.get(Ref.of(resource))["status"]

    def ready(self, resource=CORP):
        return objects.ready(self.store.get(Ref.of(resource)))

    def copy(self, namespace, resource=CORP):
        return self.store.find(Ref("ConfigMap", namespace, copy_name(resource)))

    def roots(self, *namespaces, of=CORP):
        """Gives what the copies hold of the test's roots, such as {"AB"}."""
        texts = {self.copy(each, of)["data"]["ca.crt"] for each in namespaces or NAMESPACES}
        return {"".join(letter for letter, root in ROOTS.items() if root.pem in text) for text in texts}

    def most_in_etcd(self):
        """Replays all ConfigMaps, as if every compaction came at the worst moment."""
        live, replaced, most = 0, [], 0
        for change in self.store.history["ConfigMap"]:
            old, new = (sum(map(len, data_of(each).values())) if each else 0 for each in (change.old, change.new))
            live, replaced = live + new - old, [*replaced, (change.at, old)]
            most = max(most, live + sum(size for at, size in replaced if at > change.at - 10 * MINUTE))
        return most / 2**20

    async def started_pod(self, namespace):
        pod = await self.create_pod(objects.pod(namespace=namespace))
        await asyncio.sleep(2.5)
        started = self.kubelet.pods[Ref.of(pod)]
        assert started.mounts, "The pod still waits for its copy."
        return started

    async def record_is_true_in(self, namespace):
        record = objects.annotations(await self.admit_pod(objects.pod(namespace=namespace)))[RECORD]
        return hashlib.sha256(self.copy(namespace)["data"]["ca.crt"].encode()).hexdigest() in record

    async def use_up_the_turn(self):
        await self.apply(bundle("A"))
        await self.apply(bundle("B"))
        assert (self.roots(), self.ready()["reason"]) == ({"B"}, "Synced")


@pytest.fixture
def play(monkeypatch):
    monkeypatch.setattr(replicas, "_App", partial(replicas._App, etcd_quota_mib=QUOTA_MIB))

    async def run(story):
        before = asyncio.all_tasks()
        async with asyncio.TaskGroup() as tasks:
            cluster = Crowded(0, tasks)
            with replicas.reading_logs(cluster) as errors:
                cluster.add_namespaces(HOME, *NAMESPACES)
                cluster.start_replica()
                await asyncio.sleep(2)
                await story(cluster)
            for task in asyncio.all_tasks() - before:
                task.cancel()
        assert errors == []
        assert cluster.most_in_etcd() < QUOTA_MIB * 5 / 8

    def play_it(story):
        with replicas.without_sockets():
            run_in_virtual_time(run(story))

    return play_it


def test_many_edits_stay_within_half_of_etcd_and_the_last_arrives_whoever_leads(play):
    async def story(cluster):
        await cluster.apply(bundle("A"))
        for number, pause in enumerate([12] * 5 + [MINUTE] * 10):
            await cluster.apply(bundle("BCA"[number % 3]), pause)
            if number % 2:
                cluster.replace(cluster.leader)
        await cluster.apply(bundle("D"), 7 * MINUTE)
        assert (cluster.roots(), cluster.ready()["reason"]) == ({"D"}, "Synced")
        assert cluster.most_in_etcd() < QUOTA_MIB / 2

    play(story)


def test_a_change_is_on_record_though_its_leader_goes_half_way(play, caplog):
    async def story(cluster):
        await cluster.apply(bundle("A"))
        caplog.clear()
        await cluster.apply(bundle("B"), then=2)
        assert cluster.roots() == {"A", "B"}
        cluster.replace(cluster.leader)
        await asyncio.sleep(10 * MINUTE)
        assert cluster.roots() == {"B"}

    with caplog.at_level(logging.INFO, announcer.__name__):
        play(story)
    said = [each.message for each in caplog.records if each.name == announcer.__name__]
    assert said == ["a certificate entered a bundle", "a certificate left a bundle"]


def test_a_change_that_waits_says_so_and_every_record_stays_true(play):
    async def story(cluster):
        await cluster.use_up_the_turn()
        before = cluster.status()
        await cluster.apply(bundle("C"))
        cluster.add_namespaces("new")
        await asyncio.sleep(2)
        for _ in "this leader", "the next":
            assert (cluster.roots(), cluster.roots("new")) == ({"B"}, {"C"})
            assert (cluster.ready()["status"], cluster.ready()["reason"]) == ("False", "ChangeWaiting")
            assert [each["status"] for each in cluster.status()["conditions"]] == ["False", "False"]
            assert (cluster.status()["digest"], cluster.status()["namespaces"]) == (before["digest"], "1/41")
            assert cluster.status()["sources"] == dict.fromkeys(before["sources"], "Pending")
            assert [await cluster.record_is_true_in(each) for each in (FIRST, "new")] == [True, True]
            cluster.replace(cluster.leader)
            await asyncio.sleep(10)
        await asyncio.sleep(5 * MINUTE)
        assert (cluster.roots(), cluster.ready()["reason"]) == ({"C"}, "Synced")
        assert "otherDigests" not in cluster.status()
        assert await cluster.record_is_true_in(FIRST)

    play(story)


def test_an_edit_that_is_undone_while_it_waits_writes_nothing(play):
    async def story(cluster):
        await cluster.use_up_the_turn()
        cluster.writes.clear()
        await cluster.apply(bundle("C"))
        await cluster.apply(bundle("B"))
        assert cluster.ready()["reason"] == "Synced"
        assert [each for each in cluster.writes if "team-" in each] == []

    play(story)


def test_an_overlap_starts_when_the_change_is_written(play):
    async def story(cluster):
        await cluster.use_up_the_turn()
        await cluster.apply(bundle("C", overlap="90s"), 5 * MINUTE)
        assert cluster.roots() == {"BC"}

    play(story)


@pytest.mark.parametrize("under_way", ["the first copies", "a change"])
def test_a_new_namespace_goes_before_the_writes_under_way(play, under_way):
    async def story(cluster):
        await cluster.apply(bundle("A"), 10 if under_way == "a change" else 0)
        await cluster.apply(bundle("B"), 1)
        cluster.add_namespaces("zoo")
        await asyncio.sleep(1.5)
        assert cluster.roots("zoo") == {"B"}
        assert cluster.copy(LAST) is None or cluster.roots(LAST) == {"A"}
        await asyncio.sleep(10)
        assert [each for each in cluster.writes if " zoo/" in each] == [f"create ConfigMap zoo/{copy_name(CORP)}"]

    play(story)


def test_a_new_namespace_goes_before_the_teams_bundles_that_a_change_reaches(play):
    async def story(cluster):
        await cluster.apply(bundle("A", publicRoots=False, required=True))
        for namespace in NAMESPACES:
            await cluster.apply(team := bundle("D", "team", namespace, publicRoots=False), 0)
        await asyncio.sleep(15)
        await cluster.apply(bundle("B", publicRoots=False, required=True), 9)
        cluster.add_namespaces("zoo")
        await asyncio.sleep(2)
        assert (cluster.roots("zoo"), cluster.roots(of=team)) == ({"B"}, {"AD", "BD"})

    play(story)


def test_bundles_that_all_change_at_once_hold_up_no_copy_that_is_needed(play):
    def many(letter):
        return [bundle(letter, f"corp-{number}", usage="Mount", publicRoots=False) for number in range(6)]

    async def story(cluster):
        await cluster.apply(unchanged := bundle("C", "unchanged", usage="Mount", publicRoots=False))
        for letter, pause in ("A", MINUTE), ("B", 4):
            for each in many(letter):
                await cluster.apply(each, 0)
            await asyncio.sleep(pause)
        cluster.add_namespaces("zoo")
        await cluster.apply(team := bundle("D", "team", FIRST), 8)  # a namespace takes its writes in turn
        assert [cluster.roots("zoo", of=each) for each in many("B")] == [{"B"}] * 6
        assert (cluster.roots("zoo", of=unchanged), cluster.roots(FIRST, of=team)) == ({"C"}, {"D"})
        assert [cluster.roots(LAST, of=each) for each in many("B")] == [{"A"}] * 6

    play(story)


def test_a_pod_or_a_deleted_copy_goes_before_the_writes_under_way(play):
    async def story(cluster):
        await cluster.apply(bundle("A"), 0.1)
        await cluster.started_pod(LAST)
        assert cluster.copy(NAMESPACES[-2]) is None
        await asyncio.sleep(10)
        await cluster.apply(bundle("B"), 1.5)
        cluster.store.delete(Ref.of(cluster.copy(FIRST)))
        await asyncio.sleep(1.5)
        assert (cluster.roots(FIRST), cluster.roots(LAST)) == ({"B"}, {"A"})

    play(story)


def test_a_pod_gets_a_new_file_that_the_other_namespaces_still_wait_for(play):
    async def story(cluster):
        await cluster.use_up_the_turn()
        await cluster.apply(bundle("B", fileName="roots.pem"))
        assert (cluster.ready()["reason"], cluster.status()["pendingFiles"]) == ("ChangeWaiting", ["roots.pem"])
        [mount] = (await cluster.started_pod(LAST)).mounts.values()
        assert "roots.pem" in mount.files
        assert "roots.pem" not in cluster.copy(FIRST)["data"]

    play(story)


def test_a_tenant_waits_for_its_own_edits_and_holds_nobody_else_back(play):
    async def story(cluster):
        await cluster.apply(bundle("A"))
        for number in range(30):
            await cluster.apply(ours := bundle("BC"[number % 2], "team", FIRST), 1)
            cluster.store.update(cluster.copy(FIRST) | {"data": {"ca.crt": "spoiled"}}) if number % 3 else None
        await cluster.apply(ours := bundle("D", "team", FIRST))
        assert cluster.ready(ours)["reason"] == "ChangeWaiting"
        assert cluster.writes.count(f"update ConfigMap {FIRST}/{copy_name(ours)}") <= 4
        await cluster.apply(bundle("C", "team", LAST))
        await cluster.apply(theirs := bundle("D", "team", LAST))
        await cluster.apply(bundle("B"))
        assert (cluster.roots(), cluster.roots(LAST, of=theirs)) == ({"B"}, {"BD"})

    play(story)


def test_a_namespace_that_refuses_its_copy_is_tried_again_without_a_turn(play):
    async def story(cluster):
        await cluster.apply(bundle("A"))
        cluster.refusing = dict.fromkeys(NAMESPACES[:15], "a policy")
        await cluster.apply(bundle("B"), MINUTE)
        assert cluster.ready()["reason"] == "PartlySynced"
        cluster.refusing = {}
        await asyncio.sleep(40)
        assert (cluster.roots(), cluster.ready()["reason"]) == ({"B"}, "Synced")

    play(story)


def test_a_bundle_that_is_deleted_and_made_again_and_again_waits_too(play):
    async def story(cluster):
        for _ in range(4):
            await cluster.apply(CORP)
            cluster.store.delete(Ref.of(CORP))
            await asyncio.sleep(40)
        await cluster.apply(CORP)
        assert cluster.ready()["reason"] == "ChangeWaiting"
        await cluster.started_pod(LAST)

    play(story)


def test_copies_that_cannot_fit_are_refused_and_those_that_exist_go_on(play):
    async def story(cluster):
        await cluster.apply(bundle("A", namespaceSelector=_only(*NAMESPACES)))
        cluster.add_namespaces(*(f"more-{number}" for number in range(60)))
        await cluster.apply(bundle("B"))
        assert (cluster.ready()["reason"], cluster.roots()) == ("TooManyCopies", {"B"})
        assert "delivery: ClusterTrustBundle" in cluster.ready()["message"]
        assert (cluster.status()["copiesOnlyIn"], cluster.copy("more-0")) == (NAMESPACES, None)
        await cluster.started_pod(FIRST)
        with pytest.raises(Refused, match=r'no room for its copy in namespace "more-0".*etcd\.quotaMiB'):
            await cluster.admit_pod(objects.pod(namespace="more-0"))
        await cluster.apply(bundle("B", publicRoots=False), 5 * MINUTE)
        assert cluster.ready()["reason"] == "Synced"
        await cluster.started_pod("more-0")

    play(story)


def test_growth_that_cannot_fit_is_refused_and_stops_no_pod(play):
    async def story(cluster):
        await cluster.apply(bundle("A", system=True))
        await cluster.apply(bundle("A", system=True, java=True))
        assert cluster.ready()["reason"] == "TooManyCopies"
        await cluster.started_pod(FIRST)
        assert [each for each in NAMESPACES if "binaryData" in cluster.copy(each)] == []

    play(story)


def test_a_target_that_cannot_fit_costs_no_namespace_its_copy(play, monkeypatch):
    monkeypatch.setattr(replicas, "_App", partial(replicas._App, target_names=frozenset({"roots"})))

    async def story(cluster):
        await cluster.apply(bundle("A", targets=[{"configMap": {"name": "roots", "key": "ca.crt"}}]))
        assert (cluster.ready()["reason"], cluster.roots()) == ("TooManyCopies", {"A"})
        assert cluster.status()["targets"][0]["namespaces"] == "0/40"
        await cluster.started_pod(FIRST)

    play(story)


def test_a_cluster_that_has_outgrown_its_bundle_is_served_and_changed_in_parts(play):
    async def story(cluster):
        await cluster.apply(bundle("A"))
        for start in range(0, 40, 8):
            cluster.add_namespaces(*(added := [f"more-{number}" for number in range(start, start + 8)]))
            await asyncio.sleep(5)
        assert (cluster.ready()["reason"], cluster.roots(*added)) == ("Synced", {"A"})
        assert "written in parts" in cluster.status()["warnings"][0]
        await cluster.apply(bundle("B"), 20)
        assert (cluster.ready()["reason"], cluster.roots()) == ("ChangeWaiting", {"A", "B"})
        assert [await cluster.record_is_true_in(each) for each in (FIRST, LAST)] == [True, True]
        await asyncio.sleep(11 * MINUTE)
        assert (cluster.ready()["reason"], cluster.roots()) == ("Synced", {"B"})

    play(story)


def test_copies_in_the_form_of_the_last_release_are_converted_in_sips_and_nobody_waits(play):
    def unconverted(cluster):
        return [each for each in NAMESPACES if "ownerReferences" in cluster.copy(each)["metadata"]]

    async def story(cluster):
        await cluster.apply(CORP, 30)
        cluster.replace(cluster.leader)
        before, uid = cluster.status(), cluster.store.get(Ref.of(CORP))["metadata"]["uid"]
        owner = {key: CORP[key] for key in ("apiVersion", "kind")} | {"name": "corp", "uid": uid, "controller": True}
        for copy in map(cluster.copy, NAMESPACES):
            cluster.store.update(copy | {"metadata": copy["metadata"] | {"ownerReferences": [owner]}})
        await asyncio.sleep(20)
        assert (len(unconverted(cluster)), cluster.status()) == (38, before)
        await asyncio.sleep(2 * MINUTE)
        assert 20 < len(unconverted(cluster)) < 38
        await cluster.apply(bundle("B"))
        assert (cluster.roots(), unconverted(cluster)) == ({"B"}, [])

    play(story)


def _only(*names):
    return {"matchExpressions": [{"key": "name", "operator": "In", "values": list(names)}]}
