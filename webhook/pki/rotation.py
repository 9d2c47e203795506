"""Renews the serving certificate in steps, so that the API server always trusts whatever any replica serves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from webhook.pki.certificate import Certificate, to_pem
from webhook.pki.read import read_certificates
from webhook.pki.serving import KeyPair, find_issuer, issue
from webhook.resources.text import InputError

_RENEW_AFTER = 2 / 3  # of the lifetime


@dataclass(frozen=True)
class Rotation:
    """What the shared Secret holds. Its keys are a stored format."""

    authorities: frozenset[Certificate]  # ca.crt
    current: KeyPair  # tls.crt and tls.key
    upcoming: KeyPair | None = None  # next.crt and next.key

    @classmethod
    def first(cls, namespace: str, now: datetime) -> "Rotation":
        authority, pair = issue(namespace, now)
        return cls(frozenset(read_certificates(authority)), pair)

    @classmethod
    def decode(cls, data: Mapping[str, bytes]) -> "Rotation | None":
        """None unless every pair is whole and signed by one of the authorities."""
        try:
            authorities = frozenset(read_certificates(data["ca.crt"]))
            current = KeyPair(data["tls.crt"], data["tls.key"])
            upcoming = KeyPair(data["next.crt"], data["next.key"]) if "next.crt" in data else None
            is_sound = all(find_issuer(pair.check(), authorities) for pair in (current, upcoming) if pair)
        except (KeyError, InputError):
            return None
        return cls(authorities, current, upcoming) if is_sound else None

    def encode(self) -> dict[str, bytes]:
        data = {"ca.crt": self.ca_bundle, "tls.crt": self.current.certificate, "tls.key": self.current.key}
        return data | ({"next.crt": self.upcoming.certificate, "next.key": self.upcoming.key} if self.upcoming else {})

    @property
    def ca_bundle(self) -> bytes:
        return to_pem(self.authorities)

    def is_due(self, now: datetime) -> bool:
        leaf = self.current.check()
        return not self.upcoming and now > leaf.not_before + (leaf.not_after - leaf.not_before) * _RENEW_AFTER

    def is_expired(self, now: datetime) -> bool:
        return now > self.current.check().not_after

    def begun(self, namespace: str, now: datetime) -> "Rotation":
        """Step one: a new CA is trusted, and nothing that it signed is served yet."""
        authority, pair = issue(namespace, now)
        return replace(self, authorities=self.authorities.union(read_certificates(authority)), upcoming=pair)

    def advanced(self) -> "Rotation":
        """Step two serves the new certificate, and step three drops the old CA. After that, nothing changes."""
        if self.upcoming:
            return replace(self, current=self.upcoming, upcoming=None)
        issuer = find_issuer(self.current.check(), self.authorities)
        return replace(self, authorities=frozenset([issuer])) if issuer else self
