"""The lookups that admission needs, wherever the answers come from."""

from abc import ABC, abstractmethod

from webhook.resources.core import DataKind, DataObject, Namespace, ServiceAccount
from webhook.resources.kinds import Key, Resource
from webhook.state.catalog import Catalog

# An admission makes at most two rounds of live reads, and both fit in the registration's timeout.
LIVE_READ_SECONDS = 3


class State(ABC):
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

    def home_of(self, resource: Resource) -> str:
        return resource.key.namespace or self.home

    @abstractmethod
    async def read_namespace(self, name: str) -> Namespace | None: ...

    @abstractmethod
    async def read_account(self, namespace: str, name: str) -> ServiceAccount | None: ...

    @abstractmethod
    async def read_resource(self, key: Key) -> Resource | None: ...

    @abstractmethod
    async def read_data(self, kind: DataKind, namespace: str, name: str) -> DataObject | None: ...
