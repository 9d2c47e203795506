"""The sources that are objects of Kubernetes: how a bundle refers to them, and which objects that means."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from webhook.resources import names
from webhook.resources.common import Selector
from webhook.resources.core import TRUST_BUNDLE_KEY, DataKind
from webhook.resources.fields import (
    ATOMIC,
    DNS_LABEL,
    DNS_NAME,
    DataKey,
    Model,
    ObjectName,
    Rule,
    SignerName,
    about,
    exactly_one,
    has,
    shape,
    starts_with,
)
from webhook.resources.text import quote

NamespaceName = Annotated[str, shape(DNS_LABEL, "a namespace's name, such as cert-manager", 63)]
TrustBundleName = Annotated[
    str, shape(f"({DNS_NAME}:{DNS_NAME}:)?{DNS_NAME}", "a ClusterTrustBundle's name, such as example.com:ca:one", 825)
]
_OUR_OWN = "is one of ours; inherit its ClusterCABundle with a bundle source"


class Place(NamedTuple):
    """One object by its name, or else those that the selector matches."""

    kind: DataKind
    namespace: str  # empty for ClusterTrustBundles
    name: str | None
    key: str
    selector: Selector | None = None
    signer: str | None = None

    def may_be(self, kind: DataKind, namespace: str, name: str) -> bool:
        """Whatever that object's labels."""
        return (kind, namespace) == (self.kind, self.namespace) and self.name in (name, None)

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        is_of_signer = self.signer is None or self.signer == names.signer_of(name)
        return is_of_signer and self.selector is not None and self.selector.matches(labels)

    def called(self, name: str | None, home: str) -> str:
        """What a message about a bundle of `home` calls the data of that object, or of one that it must not name."""
        which = f"{self.kind} {quote(name)}" if name else f"a selected {self.kind}"
        where = "" if self.namespace == home else f" in namespace {quote(self.namespace)}"
        return f"key {quote(self.key)} of {which}{where}" if self.namespace else which

    @property
    def matches_nothing(self) -> str:
        """As a sentence."""
        where = f"of signer {quote(self.signer)}" if self.signer else f"in namespace {quote(self.namespace)}"
        return f"No {self.kind} {where} matches {quote(self.selector)}."


class KeyReference(Model, frozen=True, kw_only=True):
    """One key of an object, or of each that matches, in this namespace or, for a cluster kind, in the webhook's."""

    name: ObjectName | None = None
    selector: Annotated[Selector | None, ATOMIC, about("In place of name: every object with these labels.")] = None
    namespace: Annotated[NamespaceName | None, about("ClusterCABundle only: look there instead.")] = None
    key: DataKey

    rules = (
        exactly_one("name", "selector"),
        Rule(~has("namespace"), "is only for ClusterCABundle", "namespace", "Namespaced"),
    )

    def place(self, kind: DataKind, home: str) -> Place:
        return Place(kind, self.namespace or home, self.name, self.key, self.selector)


class TrustBundleReference(Model, frozen=True, kw_only=True):
    """ClusterCABundle only: one ClusterTrustBundle, or those of a signer that match."""

    name: TrustBundleName | None = None
    signer_name: SignerName | None = None
    selector: Annotated[Selector | None, ATOMIC, about("Required with signerName. {} is all of that signer's.")] = None

    rules = (
        exactly_one("name", "signerName"),
        Rule(has("signerName").implies(has("selector")), "is required with signerName; {} is all", "selector"),
        Rule(has("selector").implies(has("signerName")), "needs signerName", "selector"),
        # A bundle that read its own delivery could never lose a certificate.
        Rule(~starts_with("name", f"{names.BUNDLE_SIGNERS}:"), _OUR_OWN, "name"),
        Rule(~starts_with("signerName", f"{names.BUNDLE_SIGNERS}/"), _OUR_OWN, "signerName"),
    )

    def place(self) -> Place:
        return Place("ClusterTrustBundle", "", self.name, TRUST_BUNDLE_KEY, self.selector, self.signer_name)
