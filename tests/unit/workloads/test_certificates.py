"""What is wrong with the certificate that a pod started with."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from tests.harness.certificates import Authority
from webhook.issuer.record import CertificateRecord
from webhook.issuer.roots import Root, RootHistory
from webhook.issuer.workload import Subject
from webhook.resources.core import Metadata
from webhook.resources.kinds import KINDS, issued_spec
from webhook.resources.parse import parse
from webhook.resources.status import timestamp
from webhook.workloads.certificates import StartingCertificate, faults_of

HOUR, SKEW = 3600, 60
BEGAN = int(datetime(2030, 1, 1, tzinfo=UTC).timestamp())


def at(hours):
    return datetime.fromtimestamp(BEGAN + hours * HOUR, UTC)


OLD, NEW = Root(Authority("old").pem, at(-100)), Root(Authority("new").pem, at(-1))
WANTED = Subject("web@shop", "spiffe://cluster.local/ns/shop/sa/web", ("web.shop.svc",))
RECORD = CertificateRecord(
    identity="mtls",
    secret="web",
    account="web",
    spiffe_id=WANTED.uri,
    common_name=WANTED.common_name,
    names=WANTED.dns_names,
    not_before=BEGAN,
    not_after=BEGAN + 720 * HOUR,
    root=OLD.id,
    roots=(OLD.id,),
)
BY_KUBELET = replace(RECORD, secret="", not_before=0, not_after=24 * HOUR)
AT_REST, CHANGED = RootHistory((OLD, NEW), OLD.id), RootHistory((OLD, NEW), NEW.id)
CHANGING = RootHistory((OLD, replace(NEW, awaited_at=at(0))), OLD.id)


def identity(upgraded_at=None, **issued):
    status = {"upgradedAt": timestamp(datetime.fromtimestamp(upgraded_at, UTC))} if upgraded_at else None
    spec = {"namespaceSelector": {}, "certificate": {"issued": issued}}
    return parse(KINDS["ClusterIdentity"], Metadata("mtls"), spec, status)


def faults(hours=1, record=RECORD, wanted=WANTED, roots=AT_REST, **terms):
    resource = identity(**terms)
    started = StartingCertificate.of(resource, [record] if record else [], BEGAN)
    return faults_of(started, issued_spec(resource), wanted, roots, BEGAN + hours * HOUR)


def kinds(*args, **options):
    return [each.kind for each in faults(*args, **options)]


@pytest.mark.parametrize(("hours", "expected"), [(479, []), (480, ["expiring"]), (720, ["expired"])])
def test_it_is_due_from_its_last_third(hours, expected):
    assert kinds(hours) == expected


def test_a_pod_certificate_counts_from_the_pods_creation():
    assert (kinds(15, BY_KUBELET), kinds(16, BY_KUBELET)) == ([], ["expiring"])


def test_a_name_that_it_lacks_is_a_fault_and_a_name_too_many_is_none():
    [fault] = faults(wanted=WANTED._replace(dns_names=("web.shop.svc", "orders.shop.svc")))
    assert str(fault) == "lacks orders.shop.svc"
    assert kinds(wanted=WANTED._replace(dns_names=())) == []


def test_another_subject_or_key_type_is_named():
    [fault] = faults(wanted=WANTED._replace(more="O=Acme"), keyType="RSA3072")
    assert str(fault) == 'differs from a new pod\'s, which has the subject "O=Acme", the key type "RSA3072"'


@pytest.mark.parametrize(
    ("had", "roots", "expected"),
    [
        ([OLD], AT_REST, []),
        ([OLD], CHANGING, ["lacks-next-root"]),
        ([OLD, NEW], CHANGING, []),
        ([OLD], CHANGED, ["lacks-signing-root"]),
        ([OLD, NEW], CHANGED, []),
        ([OLD, NEW], RootHistory((OLD, NEW), NEW.id, at(-1)).with_replaced([OLD.certificate], at(-1)), ["replaced-ca"]),
        ([OLD], replace(CHANGED, forced_at=at(1)), ["replaced-ca"]),
        ([OLD], replace(AT_REST, forced_at=at(1)), ["replaced-ca"]),
        ([OLD], RootHistory(), []),
    ],
)
def test_it_is_held_against_the_roots_that_matter(had, roots, expected):
    assert kinds(record=replace(RECORD, roots=tuple(each.id for each in had)), roots=roots) == expected


@pytest.mark.parametrize("reloads", [False, True])
@pytest.mark.parametrize("forced_at", [at(-0.005), at(0), at(0.005)], ids=["behind", "same second", "ahead"])
def test_the_record_tells_whether_a_pod_came_before_a_force_whatever_the_clocks_say(forced_at, reloads):
    roots = AT_REST.forced(forced_at)
    assert kinds(record=BY_KUBELET, roots=roots, reloads=reloads) == ["replaced-ca"]
    assert kinds(record=replace(BY_KUBELET, last_force=roots.last_force), roots=roots, reloads=reloads) == []


def test_without_a_record_the_pods_creation_tells_that():
    assert kinds(record=None, roots=AT_REST.forced(at(0.5))) == ["replaced-ca"]
    assert kinds(record=None, roots=AT_REST.forced(at(-0.5))) == []


def test_a_program_that_reloads_its_secret_has_no_fault():
    assert kinds(1000, wanted=WANTED._replace(dns_names=("a",)), roots=CHANGED, reloads=True) == []


def test_a_program_that_reloads_a_pod_certificate_does_not_wait_for_kubelet():
    forced = replace(CHANGED, forced_at=at(100))
    assert kinds(1, BY_KUBELET, WANTED._replace(dns_names=("a",)), reloads=True) == ["lacks-name"]
    assert kinds(101, BY_KUBELET, roots=forced, reloads=True) == ["replaced-ca"]
    assert kinds(109, BY_KUBELET, roots=forced, reloads=True) == []


def test_the_gravest_fault_comes_first():
    assert kinds(500, wanted=WANTED._replace(dns_names=("a",), more="O=Acme")) == [
        "lacks-name",
        "expiring",
        "other-subject",
    ]


def test_a_forged_record_breaks_nothing():
    forged = replace(RECORD, not_before=2**36 - 1, not_after=0)
    assert kinds(record=forged, wanted=None) == []
    assert str(faults(wanted=WANTED._replace(dns_names=("\x1b[2J",)))[0]) == r"lacks \x1b[2J"


def test_a_pod_of_0_2_is_taken_to_have_got_a_day_of_which_a_third_was_over():
    assert (kinds(7.9, None), kinds(8, None), kinds(16, None)) == ([], ["expiring"], ["expired"])
    assert kinds(15, None, delivery="PodCertificate") == []


def test_a_pod_of_0_2_got_the_shortest_lifetime_of_its_namespace():
    started = StartingCertificate.of(identity(lifetime="2184h"), [], BEGAN, [identity(lifetime="3h")])
    assert started.not_after == BEGAN + 2 * HOUR - SKEW


def test_a_pod_of_0_2_has_the_roots_that_were_published_before_it():
    before, after = CHANGING, RootHistory((OLD, replace(NEW, published_at=at(1), awaited_at=at(1))), OLD.id)
    assert (kinds(2, None, roots=before), kinds(2, None, roots=after)) == ([], ["lacks-next-root"])


@pytest.mark.parametrize(("age", "due_after"), [(0, 8), (12, 1), (23, 1), (25, 480), (5000, 480)])
def test_no_pod_is_due_at_the_upgrade(age, due_after):
    upgrade = {"record": None, "upgraded_at": BEGAN + age * HOUR}
    assert kinds(age + due_after - 0.1, **upgrade) == []
    assert kinds(age + due_after, **upgrade) != []
