"""How one CA follows another, so that no running pod meets a certificate whose root it lacks.

1. The wanted CA's roots are published, and awaited. The old CA goes on signing.
2. Once no pod is awaited, the root is trusted, and the wanted CA takes the old one's place in the keyring.
3. The old root stays published until no certificate under it is in use.

Each function gives what should be stored next, from what is stored now. So a change goes on from any point.
"""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from webhook.issuer import generations
from webhook.issuer.authority import Authority, IssuerSettings
from webhook.issuer.generations import LAST_MOMENT, Generations
from webhook.issuer.keyring import ExternalCA, Keyring
from webhook.issuer.roots import Root, RootHistory, certificates_in, id_of
from webhook.pki.certificate import Certificate
from webhook.resources import names
from webhook.resources.text import InputError, quote

START, FORCE = "start", "force"  # the values of the annotation that asks for a new CA


def how_to(request: str) -> str:
    return f"annotate Secret {quote(names.ISSUER)} with {names.ROTATE}={request}"


class Offer(NamedTuple):
    """What an external CA gives this replica now. With a problem, it may still be able to sign."""

    external: ExternalCA | None = None  # how to keep it, once it signs
    roots: frozenset[Certificate] = frozenset()  # none unless they are fit to publish
    authorities: tuple[Authority, ...] = ()  # those that are fit to sign, newest first
    problem: str | None = None
    is_pending: bool = False  # an upstream has only just been asked
    is_lacked_elsewhere: bool = False  # it has yet to answer another replica, so the CA in use should go on

    def under(self, root: str) -> Authority | None:
        return next((each for each in self.authorities if each.root_id == root), None)


class Findings(NamedTuple):
    """What the leader has found out about running pods. Each root is as it was then, so a later state is not meant."""

    trusted: frozenset[Root] = frozenset()  # no pod is awaited for these
    unused: frozenset[Root] = frozenset()  # no certificate under these is in use


def resume(
    stored: Keyring, history: RootHistory | None, published: bytes, wanted: Offer | None, now: datetime
) -> tuple[Keyring, RootHistory]:
    """Finds the CA that has been signing. Raises InputError if running pods trust one that we do not have.

    0.2 left no history and kept no copy of an intermediate, and a backup may hold a CA that has since been followed.
    """
    roots = history.ids if history else tuple(map(id_of, certificates_in(published)))
    signing = [history.signing] if history and history.signing else roots
    built_in, keyring = Keyring(stored.generations), None
    if stored.external and (stored.external.root in roots or not roots):
        keyring = stored
    elif wanted and wanted.external and wanted.external.root in signing:
        keyring = stored._replace(external=wanted.external)
    elif built_in.signing_root in roots or (stored.generations and not wanted and (history or not roots)):
        keyring = built_in
    if keyring is None and (history.signing if history else roots):
        raise InputError(_lost(history, published, wanted))
    keyring = keyring or Keyring()
    if history or not roots:
        return keyring, history or RootHistory()
    ahead = {id_of(generations.root_of(each)): each.published_at for each in keyring.generations if each.key}
    return keyring, RootHistory.found(published, keyring.signing_root, ahead, now)


def _lost(history: RootHistory | None, published: bytes, wanted: Offer | None) -> str:
    signing = history and history.get(history.signing)
    roots = [signing.certificate] if signing else sorted(certificates_in(published))
    if any(map(generations.is_our_root, roots)):
        return (
            f"Secret {quote(names.ISSUER)} is gone or incomplete, and this replica does not hold the CA. Restore it."
            f" Or, for a new CA that no running pod trusts, create it if need be, and {how_to(FORCE)}."
        )
    cause = "which is not the CA that the chart names now" if wanted else "but issuer.secretName is not set"
    return (
        f"Running pods trust a CA of your own, under {quote(roots[0].subject)}, {cause}."
        " Set issuer.secretName, or issuer.upstream, as it was. Once that CA signs again, you can change it."
    )


@dataclass(frozen=True)
class Succession:
    """One moment of the issuer, as the leader sees it, and the steps that follow from it."""

    keyring: Keyring
    history: RootHistory
    published: bytes  # what the public ConfigMap really holds
    signer: Offer | None  # of the keyring's external CA
    wanted: Offer | None  # of the one that the chart names. None: it names the built-in CA
    settings: IssuerSettings
    installation: str  # the UID of our ServiceAccount
    now: datetime

    @property
    def forgotten(self) -> str | None:
        """Says so if the chart seems to have lost its external CA by mistake, which must not start a change.

        Going back is meant only if the built-in CA has run here, and the value was cleared without a reinstall.
        """
        external = self.keyring.external
        if self.wanted or not external or (self.keyring.generations and external.installation == self.installation):
            return None
        return (
            f"The chart value {external.chart_value} is no longer set, but pods have certificates from {external}."
            f" Set it again. Or, if you mean to move to the built-in CA, {how_to(START)}."
        )

    @property
    def authority(self) -> Authority | None:
        """The keyring's CA, if this replica has a key of it."""
        if self.signer:
            return self.signer.under(self.keyring.signing_root)
        return generations.authority_of(self.keyring.generations) if self.keyring.generations else None

    @property
    def edition(self) -> str:
        """Changes with each force and each intermediate of the user's, since the one before may have been revoked."""
        external, forced_at = self.keyring.external, self.history.forced_at
        marks = (external.files.get("tls.crt", b"") if external else b"") + str(forced_at or "").encode()
        return hashlib.sha256(marks).hexdigest()[:8] if marks else ""

    @property
    def problem(self) -> str | None:
        """Says why the wanted CA cannot sign, or why the one before it cannot go on until then."""
        if problem := self.forgotten or (self.wanted and self.wanted.problem):
            return problem
        if (ends_at := self.signer_ends_at) and ends_at <= self.now:
            return f"The CA that has been signing expired at {ends_at:%F %R} UTC."
        if not self.signer or not (self.signer.problem or self.signer.authorities):
            return None
        if self.authority:
            return self.signer.problem  # which may be that another replica cannot sign
        why = self.signer.problem or "It now answers only under a root that running pods may lack."
        return (
            f"Until running pods have the new root, {self.keyring.signer} must sign, and cannot. {why}"
            " To keep its access, set the chart value issuer.previousUpstream."
            f" Or, at the cost of failed handshakes, {how_to(FORCE)}."
        )

    @property
    def moments(self) -> list[datetime]:
        """When time alone will change something."""
        moments = [self.signer_ends_at - LAST_MOMENT, self.signer_ends_at] if self.signer_ends_at else []
        if self.keyring.generations and not self.wanted:
            moments.append(generations.next_change(self.keyring.generations, self.settings, self.now))
        return [each for each in moments if each > self.now]

    @property
    def signer_ends_at(self) -> datetime | None:
        """When the signing CA expires. An upstream that is being left goes on renewing its intermediates."""
        external, successor = self.keyring.external, self.wanted and self.wanted.external
        if not external:
            return generations.signing_of(self.keyring.generations).expires_at if self.keyring.generations else None
        if not (authority := self.authority):
            return None
        is_renewed = external.upstream and not (successor and successor.upstream == external.upstream)
        return authority.root.not_after if is_renewed else authority.not_after

    def next_keyring(self) -> Keyring:
        keyring, wanted = self.keyring, self.wanted
        if wanted:
            if not (wanted.external and wanted.authorities) or (wanted.is_lacked_elsewhere and self._has_time):
                return keyring
            may_take_over = self._may_take_over(wanted.authorities[0].root)
            return keyring._replace(external=wanted.external) if may_take_over else keyring
        if self.forgotten:
            return keyring
        if not keyring.external:
            return Keyring(self._advanced(keyring.generations))
        ready = generations.resumed(keyring.generations, self.published, self.settings, self.now)
        return Keyring(ready, None if self._may_take_over(generations.root_of(ready[0])) else keyring.external)

    def next_history(self, findings: Findings) -> RootHistory:
        """While it is not known which CA is wanted, as when an upstream is down, a change keeps its progress."""
        signing, wanted = self._roots_of(self.signer), self._roots_of(self.wanted)
        is_known = bool(wanted) and not self.forgotten
        history = self.history.publishing(signing | wanted if is_known else signing, self.now)
        if root := self.keyring.signing_root:
            history = history.signed_under(root, self.now)
        if not is_known:
            return history
        history = history.awaiting(self._to_await(history) if root else (), findings.trusted, self.now)
        return history.keeping(signing | wanted, findings.unused, self.now)

    def started(self) -> Keyring:
        """Answers a request for a new built-in CA, which then waits for running pods as any other does."""
        if external := self.keyring.external:
            return Keyring(self._advanced(()), replace(external, installation=self.installation))
        return Keyring(self._advanced(self.keyring.generations and generations.dismissed(self.keyring.generations)))

    def _advanced(self, stored: Generations) -> Generations:
        untrusted = [each for each in stored if not self.history.is_trusted(id_of(generations.root_of(each)))]
        return generations.advanced(stored, self.published, self.settings, self.now, untrusted)

    def _may_take_over(self, root: Certificate) -> bool:
        return root.pem in self.published and (self.history.is_trusted(id_of(root)) or not self._has_time)

    @property
    def _has_time(self) -> bool:
        """Whether the signing CA can go on while a change waits."""
        return self.signer_ends_at is None or self.now < self.signer_ends_at - LAST_MOMENT

    def _roots_of(self, offer: Offer | None) -> frozenset[Certificate]:
        if offer is None:
            return frozenset(map(generations.root_of, self.keyring.generations))
        return offer.roots - {each.certificate for each in self.history.roots if each.is_replaced}

    def _to_await(self, history: RootHistory) -> set[str]:
        """A root that is added beside the signer's is awaited too, so that pods have it by the time it is needed."""
        if self.wanted:
            added = {
                each.id for each in history.published if each.certificate in self.wanted.roots and not each.retired_at
            }
            return added | {each.root_id for each in self.wanted.authorities[:1]}
        stored = self.keyring.generations
        turn = stored[0] if self.keyring.external else generations.wanted_of(stored, self.settings, self.now)
        return {id_of(generations.root_of(turn))}


class Replacement(NamedTuple):
    """What a change by force stores, in this order. Whatever is interrupted, the stolen CA does not come back."""

    replaced: frozenset[Certificate]
    history: RootHistory
    keyring: Keyring


def forced(
    history: RootHistory, known: frozenset[Certificate], wanted: Offer | None, settings: IssuerSettings, now: datetime
) -> Replacement:
    """Lets the wanted CA sign at once, and ends every other. `known` are more roots of those, beside the history's.

    The built-in CA is made anew. The root that has been signing goes even if the wanted CA still lists it.
    """
    if wanted is None:
        keyring = Keyring(generations.advanced((), b"", settings, now))
        staying = frozenset(map(generations.root_of, keyring.generations))
    else:
        keyring = Keyring((), wanted.external)
        staying = frozenset(x for x in wanted.roots if id_of(x) != history.signing) | {wanted.authorities[0].root}
    once_trusted = {each.certificate for each in history.roots if each.retired_at or not each.withdrawn_at}
    replaced = (known | once_trusted) - staying
    history = history.with_replaced(replaced, now).publishing(staying, now).signed_under(keyring.signing_root, now)
    return Replacement(replaced, history.forced(now), keyring)
