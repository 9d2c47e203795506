"""The lookups that admission and the controllers need, wherever the answers come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.kube import apis
from webhook.limits import TimeShare, beyond_ordinary
from webhook.resources import names
from webhook.resources.core import DataKind, DataObject, Metadata, Namespace, ServiceAccount
from webhook.resources.kinds import Key, Resource, issued_spec, merged_spec
from webhook.resources.places import Place
from webhook.resources.status import NotReady, Reason
from webhook.resources.text import quote
from webhook.state.catalog import Catalog

Listing = Mapping[str, Mapping[str, str]]  # the labels of each object that a selector may match, by its name


class ObjectRef(NamedTuple):
    kind: DataKind
    namespace: str
    name: str

    def values_in(self, found: DataObject | None, keys: Collection[str]) -> dict[str, bytes]:
        """`found` is what a read of it gave. Raises NotReady."""
        if found is None:
            raise ObjectMissing(self)
        contents = found.contents(self.kind)
        if missing := sorted(set(keys) - contents.keys()):
            raise NotReady(Reason.SOURCE_MISSING, f"{self} has no key {', '.join(map(quote, missing))}.")
        return {key: contents[key] for key in keys}

    def __str__(self) -> str:
        where = f" in namespace {quote(self.namespace)}" if self.namespace else ""
        return f"{self.kind} {quote(self.name)}{where}"


class ObjectMissing(NotReady):
    def __init__(self, ref: ObjectRef) -> None:
        super().__init__(Reason.SOURCE_MISSING, f"{ref} does not exist.")


@dataclass
class TrustBundleSupport:
    """Whether ClusterTrustBundles can be used. Files cannot tell, so with those they can."""

    is_on: bool = True
    api: apis.Api | None = apis.TRUST_BUNDLES[-1]

    @property
    def problem(self) -> str | None:
        if not self.is_on:
            return "ClusterTrustBundles are off. Set the chart value clusterTrustBundles.enabled."
        return None if self.api else "This cluster serves ClusterTrustBundles neither as v1 nor as v1beta1."

    def api_of(self, kind: DataKind) -> apis.Api:
        """Raises NotReady."""
        if kind != "ClusterTrustBundle":
            return apis.DATA[kind]
        if problem := self.problem:
            raise NotReady(Reason.API_MISSING, problem)
        assert self.api
        return self.api


class DataReader(ABC):
    """Each read says whom it is for, since a controller must hear when the answer changes."""

    @abstractmethod
    async def read(self, reader: Key, ref: ObjectRef) -> DataObject | None: ...

    @abstractmethod
    async def list_labels(self, reader: Key, kind: DataKind, namespace: str) -> Listing: ...

    async def read_keys(self, reader: Key, ref: ObjectRef, keys: Collection[str]) -> dict[str, bytes]:
        return ref.values_in(await self.read(reader, ref), keys)

    async def read_cached(self, reader: Key, ref: ObjectRef, key: str) -> bytes:
        """One value that is no secret, which a reader that hears of changes may keep."""
        return (await self.read_keys(reader, ref, [key]))[key]

    async def read_listed(self, reader: Key, ref: ObjectRef, key: str) -> bytes:
        """The same, of an object that `list_labels` gave this reader."""
        return await self.read_cached(reader, ref, key)


# For each of an admission's two rounds of live reads. One fits in the shortest timeoutSeconds, and both in the default.
LIVE_READ_SECONDS = 3


@dataclass
class Deliveries:
    """The issued Secrets, as the leader last saw them."""

    identities: frozenset[tuple[str, int]] = frozenset()  # the UIDs and generations that this answers for
    roots: bytes = b""  # and the CA
    behind: set[str] = field(default_factory=set)  # namespaces with one that is on its way
    unfit: set[str] = field(default_factory=set)  # and those with one that pods should not start with meanwhile
    refused: dict[str, str] = field(default_factory=dict)  # by namespace: why one cannot be written


@dataclass
class IssuerState:
    is_on: bool = True  # only a server can tell that it is not. A command goes by each identity's status
    roots: bytes = b""  # of the last good CA
    problem: str | None = "The issuer's CA has not been read yet."
    excluded_namespaces: frozenset[str] = frozenset()
    key_secrets: frozenset[str] = frozenset({names.ISSUER})  # in our namespace, which no resource may read
    deliveries: Deliveries = field(default_factory=Deliveries)

    def has_swept(self, identity: Resource) -> bool:
        """Whether `deliveries` speaks of this version of the identity, and of the present CA."""
        return self.deliveries.roots == self.roots and (identity.uid, identity.generation) in self.deliveries.identities


class State(DataReader):
    """The attributes are what is known now. The methods ask the source itself, for what they lack."""

    def __init__(self, home: str) -> None:
        self.home = home  # the webhook's namespace, where cluster kinds find their Secrets and ConfigMaps
        self.catalog = Catalog()
        self.namespaces: dict[str, Namespace] = {}
        self.accounts: dict[tuple[str, str], ServiceAccount] = {}
        # What files declare, which no controller has seen.
        self.declared: set[Key] = set()
        self.declared_data: dict[tuple[DataKind, str, str], DataObject] = {}
        self.has_pod_certificates = True
        self.trust_bundles = TrustBundleSupport()
        self.issuer = IssuerState()

        self.time_share = TimeShare(0.005, burst=1, counted=beyond_ordinary)  # for its pods and its edits
        self.over_limit: dict[str, str] = {}  # namespaces whose resources are not all in the catalog, each with why
        self.to_list_again: set[str] = set()  # those of them that may fit by now
        self.accounts_over_limit: set[str] = set()  # namespaces whose ServiceAccounts are not all kept
        self.on_account: list[Callable[[tuple[str, str]], None]] = []
        self.on_namespace: list[Callable[[str], None]] = []
        self.on_resource: list[Callable[[Key], None]] = []

    def namespace_changed(self, name: str) -> None:
        for listener in self.on_namespace:
            listener(name)

    def resource_changed(self, key: Key) -> None:
        for listener in self.on_resource:
            listener(key)

    def issuer_changed(self) -> None:
        """Counts as a change of each issued identity."""
        for resource in filter(issued_spec, self.catalog.within("")):
            self.resource_changed(resource.key)

    def home_of(self, resource: Resource) -> str:
        return resource.key.namespace or self.home

    def places_of(self, resource: Resource) -> list[Place]:
        """The objects among a bundle's sources."""
        sources = spec.sources if (spec := merged_spec(resource)) else ()
        return [place for source in sources if (place := source.place(self.home_of(resource)))]

    async def read(self, reader: Key, ref: ObjectRef) -> DataObject | None:
        return await self.read_data(*ref)

    async def list_labels(self, reader: Key, kind: DataKind, namespace: str) -> Listing:
        found = await self.list_data(kind, namespace)
        return {each.name: labels for each in found if (labels := each.selectable_labels) is not None}

    async def list_data(self, kind: DataKind, namespace: str) -> list[Metadata]:
        return [each.metadata for key, each in self.declared_data.items() if key[:2] == (kind, namespace)]

    @abstractmethod
    async def read_namespace(self, name: str) -> Namespace | None: ...

    @abstractmethod
    async def read_account(self, namespace: str, name: str) -> ServiceAccount | None: ...

    @abstractmethod
    async def read_resource(self, key: Key) -> Resource | None: ...

    @abstractmethod
    async def read_data(self, kind: DataKind, namespace: str, name: str) -> DataObject | None: ...
