"""The history of the issuer's roots: which are published, which one signs, and which running pods are awaited for.

It is public, in a ConfigMap, and a stored format. Every replica gives pods the roots that it calls published.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook.issuer.record import CertificateRecord, root_id
from webhook.pki.certificate import Certificate, to_pem
from webhook.pki.read import read_certificates
from webhook.resources import names
from webhook.resources.text import InputError

HISTORY = f"{names.ISSUER}-roots"  # the ConfigMap
DELIVERY_SECONDS = 60  # until every replica follows a change, and the files that a new pod mounts have it

_KEY = "roots.json"
_MOST_WITHDRAWN = 100  # a century of the default rotation, in a quarter of a ConfigMap
_EVER = datetime.fromtimestamp(0, UTC)

Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class Root(Struct, frozen=True, rename="camel", omit_defaults=True, dict=True):
    """One root. It is published, awaited once a CA under it is wanted, then trusted, and in the end withdrawn."""

    pem: str
    published_at: Moment
    awaited_at: Moment | None = None  # since when a change waits for running pods to get it
    is_trusted: bool = False  # that wait is over, so a CA under it may sign
    retired_at: Moment | None = None  # when the last certificate under it was signed
    is_leaving: bool = False  # it stays only for those certificates
    withdrawn_at: Moment | None = None
    is_replaced: bool = False  # by force

    @cached_property
    def certificate(self) -> Certificate:
        return read_certificates(self.pem.encode())[0]

    @property
    def id(self) -> str:
        return id_of(self.certificate)

    @property
    def subject(self) -> str:
        return self.certificate.subject

    def is_lacked_by(self, roots: Collection[str] | None, created: float) -> bool:
        """Whether a pod may be without it. One that has no record of its roots is judged by when it was created."""
        published_at = self.published_at.timestamp()
        if roots is None:
            return created < published_at + DELIVERY_SECONDS
        # An older pod had it before it was withdrawn, and a container may since have restarted without it.
        return self.id not in roots or created < published_at - DELIVERY_SECONDS

    def withdrawn(self, now: datetime) -> Self:
        return replace(self, withdrawn_at=self.withdrawn_at or now, awaited_at=None, is_trusted=False, is_leaving=False)


class RootHistory(Struct, frozen=True, rename="camel", omit_defaults=True, dict=True):
    """Every published root, and the last that were withdrawn, which pods may have started with."""

    roots: tuple[Root, ...] = ()
    signing: str = ""  # the ID of the root that new certificates lead to
    forced_at: Moment | None = None  # every certificate from before then is to be replaced

    @classmethod
    def decode(cls, data: Mapping[str, bytes]) -> Self | None:
        """Returns None if it is damaged."""
        try:
            history = msgspec.json.decode(data[_KEY], type=cls)
            return history if history.signing in ("", *history._by_id) else None
        except (KeyError, UnicodeError, msgspec.DecodeError, InputError):
            return None

    def encode(self) -> dict[str, bytes]:
        return {_KEY: msgspec.json.encode(self)}

    @classmethod
    def found(cls, published: bytes, signing: str, ahead: Mapping[str, datetime | None], now: datetime) -> Self:
        """Starts a history for roots that are published already, as by 0.2, so that no pod seems to lack its signer's.

        `ahead` says when each root that is yet to sign was published. Any other may have signed until now.
        """

        def root_of(certificate: Certificate) -> Root:
            pem, name = certificate.pem.decode(), id_of(certificate)
            if name == signing:
                return Root(pem, _EVER, is_trusted=True)
            return Root(pem, ahead.get(name) or now, retired_at=None if name in ahead else now)

        return cls(tuple(map(root_of, certificates_in(published))), signing)

    @cached_property
    def _by_id(self) -> dict[str, Root]:
        return {each.id: each for each in self.roots}

    def get(self, name: str) -> Root | None:
        return self._by_id.get(name)

    @cached_property
    def published(self) -> tuple[Root, ...]:
        return tuple(each for each in self.roots if not each.withdrawn_at)

    @cached_property
    def ids(self) -> tuple[str, ...]:
        """Names the published roots."""
        return tuple(sorted(each.id for each in self.published))

    @cached_property
    def pem(self) -> bytes:
        """Gives the file that pods get."""
        return to_pem(each.certificate for each in self.published)

    @cached_property
    def awaited(self) -> tuple[Root, ...]:
        return tuple(each for each in self.roots if each.awaited_at)

    def published_at(self, moment: datetime) -> list[Root]:
        return [each for each in self.roots if each.published_at <= moment <= (each.withdrawn_at or moment)]

    def is_trusted(self, name: str) -> bool:
        return (root := self.get(name)) is not None and root.is_trusted

    def lacked_by(self, roots: Collection[str] | None, created: float) -> list[Root]:
        """Lists the roots that sign, or are about to, and that a pod did not start with."""
        needed = (each for each in self.published if each.awaited_at or each.id == self.signing)
        return [each for each in needed if each.is_lacked_by(roots, created)]

    @property
    def last_force(self) -> int:
        """Gives `forced_at` in seconds since the epoch, or 0."""
        return int(self.forced_at.timestamp()) if self.forced_at else 0

    def is_forced_out(self, record: CertificateRecord | None, created: float) -> bool:
        """Whether the certificate that a pod started with is from a CA that was then replaced by force.

        When the pod was created counts only if it has no record: that is by another clock, and cut to a second.
        """
        if record is None:
            return created < self.last_force
        had = filter(None, map(self.get, record.roots))
        return record.last_force < self.last_force or any(each.is_replaced for each in had)

    def forced(self, now: datetime) -> Self:
        """Notes a change by force. Its time is also its name, so it is later than the last whatever the clock says."""
        return replace(self, forced_at=datetime.fromtimestamp(max(int(now.timestamp()), self.last_force + 1), UTC))

    def with_replaced(self, replaced: Collection[Certificate], now: datetime) -> Self:
        """Withdraws the roots that were replaced by force."""
        return self._with_each(
            lambda root: (
                replace(root.withdrawn(now), is_replaced=True)
                if root.certificate in replaced
                else replace(root, is_replaced=False)
            )
        )

    def publishing(self, offered: Iterable[Certificate], now: datetime) -> Self:
        """Adds roots. One that comes back starts anew, since pods have started without it."""
        new = {id_of(each): Root(each.pem.decode(), now) for each in offered if id_of(each) not in self.ids}
        return replace(self, roots=tuple((self._by_id | new).values()))

    def awaiting(self, wanted: Collection[str], trusted: Collection[Root], now: datetime) -> Self:
        """Waits for the wanted roots and for no others. `trusted` are those whose wait has been found to be over."""

        def step(root: Root) -> Root:
            if root in trusted:
                return replace(root, awaited_at=None, is_trusted=True)
            waits = root.id in wanted and not root.is_trusted and not root.withdrawn_at
            return replace(root, awaited_at=(root.awaited_at or now) if waits else None)

        return self._with_each(step)

    def signed_under(self, signing: str, now: datetime) -> Self:
        """Notes who signs. No pod is older than the first signer, so all roots that come with that one are trusted."""

        def step(root: Root) -> Root:
            if root.id == signing or not (self.signing or root.withdrawn_at):
                return replace(root, awaited_at=None, is_trusted=True, retired_at=None, is_leaving=False)
            return replace(root, retired_at=now) if root.id == self.signing else root

        return replace(self._with_each(step), signing=signing)

    def keeping(self, offered: Collection[Certificate], unused: Collection[Root], now: datetime) -> Self:
        """Withdraws the roots that no CA offers. One that has signed stays until it is found to be `unused`."""

        def step(root: Root) -> Root:
            if root.withdrawn_at or root.certificate in offered or root.id == self.signing:
                return replace(root, is_leaving=False)
            return replace(root, is_leaving=True) if root.retired_at and root not in unused else root.withdrawn(now)

        roots = self._with_each(step).roots
        withdrawn = sorted((each for each in roots if each.withdrawn_at), key=lambda each: each.withdrawn_at or now)
        forgotten = withdrawn[:-_MOST_WITHDRAWN]
        return replace(self, roots=tuple(each for each in roots if each not in forgotten))

    def _with_each(self, step: Callable[[Root], Root]) -> Self:
        """A root that does not change is not parsed again."""
        return replace(self, roots=tuple(each if (new := step(each)) == each else new for each in self.roots))


def id_of(root: Certificate) -> str:
    return root_id(root.fingerprint)


def certificates_in(pem: bytes) -> frozenset[Certificate]:
    """Anybody may have edited a public file, so damage counts as no certificate."""
    try:
        return frozenset(read_certificates(pem))
    except InputError:
        return frozenset()
