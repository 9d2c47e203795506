"""How one CA follows another, and which pods that waits for."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

from tests.harness.issuing import DAY, SETTINGS, users_ca
from webhook.issuer import generations
from webhook.issuer.authority import Authority
from webhook.issuer.keyring import ExternalCA, Keyring
from webhook.issuer.record import CertificateRecord
from webhook.issuer.roots import RootHistory, certificates_in
from webhook.issuer.succession import Findings, Offer, Succession, forced, resume
from webhook.issuer.upstream_settings import UpstreamSettings, VaultSettings
from webhook.resources.identity import Issued
from webhook.resources.text import InputError
from webhook.workloads.awaited import Holding, end_of_wait

ROOT, NEXT_ROOT = users_ca("Root", days=(-1, 900)), users_ca("Next root", days=(-1, 900))
VAULT = UpstreamSettings("roots", VaultSettings("https://vault.example", "role"))
HOUR = timedelta(hours=1)


def offer(root, *more_roots, days=300, upstream=None, installation="first"):
    files = users_ca("Issuing", root, days=(-1, days)).secret(root)
    files["ca.crt"] += b"".join(each.pem for each in more_roots)
    authority = Authority.from_secret(files)
    source = {"upstream": upstream} if upstream else {"secret_name": "company-ca", "files": files}
    external = ExternalCA(root=authority.root_id, domains=SETTINGS.domains, installation=installation, **source)
    return Offer(external, certificates_in(authority.roots), (authority,))


class Issuer:
    """Takes the controller's steps. All that it knows goes through the stored formats, as after a restart."""

    def __init__(self, wanted=None, secret=None, published=b""):
        self.secret, self.record, self.published = secret or {}, {}, published
        self.now, self.installation, self.offers = datetime.now(UTC), "first", {}
        self.want(wanted)

    def want(self, wanted):
        self.wanted = wanted
        if wanted and wanted.external:
            self.offers[wanted.external.root] = wanted
        return self.settle()

    def look(self):
        stored = Keyring.decode(self.secret, needs_generations=not self.wanted) if self.secret else Keyring()
        keyring, history = resume(stored, RootHistory.decode(self.record), self.published, self.wanted, self.now)
        signer = keyring.external and self.offers[keyring.external.root]
        return Succession(keyring, history, self.published, signer, self.wanted, SETTINGS, self.installation, self.now)

    def settle(self, findings=None):
        for _ in range(8):
            before = self.secret, self.record, self.published
            if (succession := self.look()).history.roots:
                self.record = succession.history.encode()
            self.secret = succession.next_keyring().encode()
            history = self.look().next_history(findings or Findings())
            self.record, self.published = history.encode(), history.pem
            if before == (self.secret, self.record, self.published):
                return self
        raise AssertionError("It does not come to rest.")

    def pods_have_it(self):
        return self.settle(Findings(trusted=frozenset(self.history.awaited)))

    def pods_are_done(self):
        return self.settle(Findings(unused=frozenset(each for each in self.history.roots if each.is_leaving)))

    def force(self):
        replacement = forced(self.history, frozenset(), self.wanted, SETTINGS, self.now)
        self.secret, self.record = replacement.keyring.encode(), replacement.history.encode()
        return self.settle()

    @property
    def history(self):
        return self.look().history

    @property
    def signs_under(self):
        return kind_of(self.look().authority.root)

    @property
    def publishes(self):
        return sorted(kind_of(each.certificate) for each in self.history.published)

    @property
    def awaits(self):
        return [kind_of(each.certificate) for each in self.history.awaited]


def kind_of(root):
    return "ours" if generations.is_our_root(root) else root.subject.removeprefix("CN=")


@pytest.mark.parametrize("upstream", [None, VAULT], ids=["secret", "upstream"])
def test_each_root_is_published_then_signs_and_the_old_one_goes_last(upstream):
    issuer = Issuer()
    for wanted, old, new in [
        (offer(ROOT, upstream=upstream), ["ours", "ours"], ["Root"]),
        (offer(NEXT_ROOT), ["Root"], ["Next root"]),
        (None, ["Next root"], ["ours", "ours"]),
    ]:
        issuer.want(wanted)
        assert (issuer.signs_under, issuer.awaits, issuer.publishes) == (old[0], new[:1], sorted(old + new))
        issuer.pods_have_it()
        assert (issuer.signs_under, issuer.awaits, issuer.publishes) == (new[0], [], sorted(old[:1] + new))
        assert issuer.pods_are_done().publishes == new
    assert list(issuer.secret) == ["generations.json"], "No copy of the user's key stays"


@pytest.mark.parametrize("upstream", [None, VAULT], ids=["secret", "upstream"])
def test_the_first_ca_and_another_under_the_same_root_wait_for_nobody(upstream):
    issuer = Issuer(offer(ROOT, NEXT_ROOT, upstream=upstream))
    assert (issuer.signs_under, issuer.awaits) == ("Root", [])
    assert issuer.want(renewed := offer(ROOT)).look().keyring.external == renewed.external


def test_an_upstreams_key_is_not_stored():
    assert b"KEY" not in Issuer(offer(ROOT, upstream=VAULT)).secret["signer.json"]
    assert Issuer(offer(ROOT, upstream=VAULT)).look().keyring.external.files == {}


def test_a_root_that_is_added_ahead_is_awaited_and_then_needs_no_wait():
    issuer = Issuer(offer(ROOT)).want(offer(ROOT, NEXT_ROOT))
    assert issuer.awaits == ["Next root"]
    assert issuer.pods_have_it().want(offer(NEXT_ROOT)).signs_under == "Next root"


def test_a_change_that_is_taken_back_leaves_nothing_and_starts_anew():
    issuer = Issuer(first := offer(ROOT)).want(offer(NEXT_ROOT))
    about_the_first_try = Findings(trusted=frozenset(issuer.history.awaited))
    assert (issuer.want(first).publishes, issuer.awaits) == (["Root"], [])
    issuer.now += HOUR
    assert issuer.want(offer(NEXT_ROOT)).settle(about_the_first_try).signs_under == "Root"


def test_a_wanted_ca_that_is_broken_for_a_while_keeps_its_progress():
    issuer = Issuer().want(offer(ROOT))
    before = issuer.history
    assert issuer.want(Offer(problem="It is broken.")).history == before
    assert (issuer.signs_under, issuer.look().problem) == ("ours", "It is broken.")


def test_nothing_waits_past_the_old_cas_last_moment():
    issuer = Issuer(offer(ROOT, days=3)).want(offer(NEXT_ROOT))
    issuer.now += 3 * DAY - 2.1 * HOUR
    assert issuer.settle().signs_under == "Root"
    issuer.now = min(issuer.look().moments)
    assert issuer.settle().signs_under == "Next root"


def test_an_upstream_that_is_being_left_does_not_end_with_one_intermediate():
    issuer = Issuer(offer(ROOT, days=0.05, upstream=VAULT)).want(offer(NEXT_ROOT))
    assert issuer.signs_under == "Root"
    issuer.offers[issuer.history.signing] = Offer(problem="Vault is sealed.")
    assert issuer.settle().look().authority is None
    assert "must sign, and cannot. Vault is sealed." in issuer.look().problem


def test_an_upstream_takes_over_only_once_every_replica_could_sign():
    wanted = offer(ROOT, upstream=VAULT)
    issuer = Issuer().want(wanted._replace(is_lacked_elsewhere=True)).pods_have_it()
    assert issuer.signs_under == "ours"
    assert issuer.want(wanted).signs_under == "Root"


def test_it_is_told_when_the_upstream_that_is_being_left_fails_another_replica():
    issuer = Issuer(old := offer(ROOT, upstream=VAULT)).want(offer(NEXT_ROOT))
    issuer.offers[issuer.history.signing] = old._replace(problem="Replica b cannot sign.")
    assert issuer.look().problem == "Replica b cannot sign."


@pytest.mark.parametrize("has_run_here", [False, True])
def test_a_forgotten_chart_value_starts_no_change_until_that_is_asked_for(has_run_here):
    issuer = Issuer().want(offer(ROOT)).pods_have_it().pods_are_done() if has_run_here else Issuer(offer(ROOT))
    issuer.installation = "second" if has_run_here else "first"

    issuer.want(None)
    assert (issuer.signs_under, issuer.publishes) == ("Root", ["Root"])
    assert "issuer.secretName is no longer set" in issuer.look().problem

    issuer.secret = issuer.look().started().encode()
    assert (issuer.settle().signs_under, issuer.look().problem) == ("Root", None)
    assert issuer.pods_have_it().signs_under == "ours"


@pytest.mark.parametrize(
    ("wanted", "roots"),
    [(None, ["ours", "ours"]), (offer(NEXT_ROOT), ["Next root"]), (offer(NEXT_ROOT, ROOT), ["Next root"])],
    ids=["built-in", "intermediate", "that still lists the stolen root"],
)
def test_force_waits_for_nobody_and_ends_every_earlier_root(wanted, roots):
    issuer = Issuer()
    first = issuer.history.signing
    issuer.want(offer(ROOT)).pods_have_it().pods_are_done()
    stolen, backup = issuer.history.signing, issuer.secret

    issuer.want(wanted).force()

    assert (issuer.signs_under, issuer.publishes, issuer.awaits) == (roots[0], roots, [])
    history = issuer.history
    # The root alone must tell, so these records are from after the force.
    records = [structs.replace(record(history.get(each)), last_force=history.last_force) for each in (first, stolen)]
    assert [history.is_forced_out(each, 2**33) for each in records] == [True, True]
    assert not set(backup.values()) & set(issuer.secret.values())


def test_force_under_the_same_root_outdates_every_pod_from_before():
    issuer = Issuer(offer(ROOT)).want(offer(ROOT)).force()
    history, now = issuer.history, issuer.now.timestamp()
    before = record(history.get(history.signing))
    after = structs.replace(before, last_force=history.last_force)
    assert [history.is_forced_out(each, now) for each in (before, after)] == [True, False]


@pytest.mark.parametrize("later", [timedelta(0), -HOUR], ids=["at the same moment", "by a clock that is behind"])
def test_each_force_counts_as_later_than_the_one_before(later):
    issuer = Issuer(offer(ROOT)).force()
    before = issuer.look()
    issuer.now += later
    after = issuer.force().look()
    assert after.edition != before.edition
    assert after.history.forced_at > before.history.forced_at


def test_a_backup_does_not_bring_back_an_intermediate_whose_root_has_gone():
    issuer = Issuer(offer(ROOT))
    backup = issuer.secret
    issuer.want(offer(NEXT_ROOT)).pods_have_it().pods_are_done().secret = backup
    assert (issuer.settle().signs_under, issuer.publishes) == ("Next root", ["Next root"])


def built_in_as_stored_by_the_last_release():
    now = datetime.now(UTC)
    stored = generations.advanced((), b"", SETTINGS, now)
    stored = generations.advanced(stored, generations.roots_of(stored), SETTINGS, now)
    return generations.encode(stored), generations.authority_of(stored).roots


def test_published_roots_with_no_history_disturb_no_pod():
    secret, roots = built_in_as_stored_by_the_last_release()
    own = offer(ROOT, NEXT_ROOT)
    for wanted, published in (None, roots), (own, own.authorities[0].roots):
        issuer = Issuer(wanted, secret, published)
        assert (issuer.published, issuer.secret["generations.json"]) == (published, secret["generations.json"])
        assert (issuer.history.lacked_by(None, created=1e9), issuer.history.forced_at) == ([], None)

    assert Issuer(own, secret, roots).signs_under == "ours", "An upgrade that names an intermediate too must wait"


def test_an_intermediate_that_fails_the_trial_goes_on_if_it_has_been_signing_and_never_begins():
    fit = offer(ROOT)
    unfit = Offer(fit.external, problem="It fails the trial.")
    assert Issuer().want(unfit).signs_under == "ours"

    issuer = Issuer(fit, published=ROOT.pem)
    issuer.secret, issuer.record, issuer.wanted = {}, {}, unfit  # as 0.2 left it
    assert (issuer.settle().signs_under, issuer.look().problem) == ("Root", "It fails the trial.")


@pytest.mark.parametrize(
    ("wanted", "cause"), [(None, "issuer.secretName is not set"), (offer(NEXT_ROOT), "not the CA that the chart names")]
)
def test_published_roots_of_a_ca_that_we_do_not_have_stop_every_change(wanted, cause):
    with pytest.raises(InputError, match=cause):
        Issuer(wanted, built_in_as_stored_by_the_last_release()[0], ROOT.pem)


@pytest.mark.parametrize("text", [b"", b"{}", b"\xff", b'{"root": "0", "installation": "", "domains": null}'])
def test_a_damaged_copy_is_refused(text):
    with pytest.raises(InputError, match=r"signer\.json is damaged"):
        Keyring.decode({"signer.json": text}, needs_generations=False)


@pytest.mark.parametrize(
    "text", [b"[", b'{"signing": "0"}', b'{"roots": [{"pem": "", "publishedAt": "2030-01-01T00:00:00Z"}]}']
)
def test_a_damaged_history_counts_as_none(text):
    assert RootHistory.decode({"roots.json": text}) is None


def test_the_history_keeps_only_the_last_withdrawn_roots():
    history, now = RootHistory(), datetime.now(UTC)
    for day in range(103):
        offered = certificates_in(users_ca(f"Root {day}").pem)
        history = history.publishing(offered, now + day * DAY).keeping(offered, (), now + day * DAY)
    assert (len(history.roots), history.roots[0].subject) == (101, "CN=Root 2")
    assert [each.subject for each in history.published_at(now + 50.5 * DAY)] == ["CN=Root 50"]


@pytest.fixture(scope="module")
def change():
    """The root that signs, the one that is awaited, and when that was published."""
    issuer = Issuer(offer(ROOT)).want(offer(NEXT_ROOT))
    return issuer.history.get(issuer.history.signing), issuer.history.awaited[0], issuer.now.timestamp()


def record(root, *more, not_after=2**35):
    names = {"identity": "mtls", "secret": "s", "account": "a", "spiffe_id": "", "common_name": ""}
    return CertificateRecord(**names, not_after=not_after, root=root.id, roots=tuple(x.id for x in (root, *more)))


def test_a_pod_is_awaited_for_one_lifetime_at_most_whatever_its_record_says(change):
    old, new, at = change
    issued = Issued(lifetime="10h")
    assert Holding(issued, record(old, new)).awaited_until(new, at - 5) == 0
    assert Holding(issued, record(old, new)).awaited_until(new, at - 61) == at + 36000, "It was withdrawn in between"
    assert Holding(issued, record(old)).awaited_until(new, at + 9999) == at + 36000
    assert [Holding(issued, None).awaited_until(new, at + age) for age in (-5, 5, 61)] == [at + 36000, at + 36000, 0]


def test_a_pod_that_reloads_is_awaited_until_kubelet_has_had_time_with_its_new_file(change):
    old, new, at = change
    holding = Holding(Issued(lifetime="10h", reloads=True), record(old))
    assert holding.awaited_until(new, at - 5, delivered_at=at + 600) == at + 780
    assert holding.awaited_until(new, at - 5) == at + 36000


def test_an_old_root_stays_for_whoever_may_have_read_a_certificate_under_it_but_not_for_ever(change):
    old, new, at = change
    old, issued = structs.replace(old, retired_at=new.published_at), Issued(lifetime="10h")
    assert Holding(issued, record(new, not_after=0)).needs_until(old, at - 5) == at + 36000
    assert Holding(issued, record(new, old)).needs_until(old, at + 1) == 0
    assert Holding(issued, record(old)).needs_until(old, at + 61) == pytest.approx(at + 91 * 86400, abs=1)


def test_a_wait_leaves_a_third_of_the_old_cas_time_for_every_workload_to_roll(change):
    _, new, at = change
    assert end_of_wait(new, signer_ends_at=at + 9000) == at + 6000
