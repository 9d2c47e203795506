"""What each issued Secret should hold, for the pods that mount it."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from webhook.controllers.issuer.mounts import Mounter, Mounts
from webhook.controllers.issuer.retirement import Retirement
from webhook.controllers.issuer.secrets import IssuedSecrets
from webhook.issuer.authority import IssuerSettings
from webhook.issuer.ledger import Entry
from webhook.issuer.orders import Due, Order, services_to_name
from webhook.issuer.workload import RENEW_AT, allowed_in
from webhook.kube.watch import Name
from webhook.resources import names
from webhook.resources.core import Namespace, Owner, ServiceAccount
from webhook.resources.fields import as_duration
from webhook.resources.identity import Issued
from webhook.resources.kinds import CLUSTER_IDENTITY, Key, issued_spec
from webhook.state.state import State

_HEAD_START_SECONDS = 3  # for the replica that admitted a pod to save the ledger
_WISH_SECONDS = 2000  # by when Kubernetes has tried a refused pod again, and admission has noted that


class Need(NamedTuple):
    """A Secret that pods want."""

    order: Order
    due: Due | None
    owner: Owner  # who is told of its troubles


class Wanted:
    """Works that out from the pods, the identity and the Services as they are now. It writes no Secret."""

    def __init__(self, secrets: IssuedSecrets, mounts: Mounts, retirement: Retirement) -> None:
        self._ca, self._ledger, self._mounts, self._retirement = secrets.ca, secrets.ledger, mounts, retirement
        self._state, self._clock = secrets.ca.state, secrets.ca.clock

    def need_of(self, name: Name) -> Need | None:
        """Returns None if nothing is to be written for pods. What it learns on the way goes into the ledger."""
        entry, mounters, authority = self._ledger.get(name), self._mounts.of(name), self._ca.authority
        namespace, now = self._state.namespaces.get(name[0]), self._clock.now()
        if namespace is None or namespace.terminating or authority is None or not self._is_wanted(entry, mounters):
            return None
        self._retirement.note_used(name)
        keeps_idle = not (entry and mounters and entry.has_lived(RENEW_AT, now.timestamp()))
        order = _order_for(name, entry, mounters, keeps_idle, self._state, self._ca.settings)
        if entry is None and order is None and not any(each.account for each in mounters):
            self._mounts.queue.add_after(name[0], _HEAD_START_SECONDS)
        if entry and (entry := self._ledger.get(name)):
            order = self._in_step(name, entry, order) or self._for_orphans(name, entry, mounters)
        if order is None:
            return None
        if (due := order.due(entry, authority, now)) is None and entry and order.services:
            noted = replace(self._ledger.get(name) or entry, services=order.digests)
            if noted.services != entry.services and self._ledger.has_room(name, noted):
                self._ledger.put(name, noted)
        account = Owner("v1", "ServiceAccount", order.account.name, order.uid)
        return Need(order, due, next((each.owner for each in mounters if each.owner), account))

    def _is_wanted(self, entry: Entry | None, mounters: list[Mounter]) -> bool:
        if mounters or entry is None:
            return bool(mounters)
        if not entry.version:
            return self._clock.time() < entry.certificate.not_before + _WISH_SECONDS
        return not self._mounts.pods.is_following

    def _in_step(self, name: Name, entry: Entry, order: Order | None) -> Order | None:
        """Notes when the namespace has lost the identity, or has it again."""
        if bool(order) == bool(entry.orphaned_at):
            orphaned_at = 0 if order else int(self._clock.api_server_now().timestamp())
            self._ledger.put(name, replace(entry, orphaned_at=orphaned_at))
        return order

    def _for_orphans(self, name: Name, entry: Entry, mounters: list[Mounter]) -> Order | None:
        """A pod that comes later, and mounts the Secret by hand, cannot keep it renewed."""
        account, lost_at = self._state.accounts.get((name[0], entry.certificate.account)), entry.orphaned_at or inf
        if account and account.uid == entry.account_uid and any(each.created <= lost_at for each in mounters):
            return Order.as_before(name[0], account, entry)
        return None


def _order_for(
    name: Name,
    entry: Entry | None,
    mounters: Sequence[Mounter],
    keeps_idle: bool,
    state: State,
    settings: IssuerSettings,
) -> Order | None:
    """Returns None if its ServiceAccount is gone, or its namespace may not use its identity."""
    # With no entry, a pod that got an identity says whose it is.
    listed = max((each for each in mounters if each.account), key=lambda each: bool(each.identity), default=None)
    if entry:
        account_name, identity = entry.certificate.account, entry.certificate.identity
    elif listed:
        account_name, identity = listed.account, listed.identity
    else:
        return None
    namespace, account = state.namespaces.get(name[0]), state.accounts.get((name[0], account_name))
    if namespace is None or account is None:
        return None
    if name[1] == names.account_secret(account.name):
        return _as_released(name, identity, account, _allowed(namespace, None, state, settings), settings)
    if not (allowed := _allowed(namespace, identity, state, settings)):
        return None
    selecting = state.services.selecting_any(name[0], [pod.labels for pod in mounters])
    selecting.update(*(state.services.expected_by(name[0], each) for each in {pod.subdomain for pod in mounters}))
    find = partial(state.services.get, name[0])
    services = services_to_name(selecting, entry.services if entry else {}, find, keeps_idle)
    return Order.of(*name, identity, account, allowed[0], services, settings)


def _allowed(namespace: Namespace, identity: str | None, state: State, settings: IssuerSettings) -> list[Issued]:
    """The terms of that identity, or with None of every one, if the namespace may use it."""
    found = state.catalog.within("") if identity is None else [state.catalog.get(Key(CLUSTER_IDENTITY, "", identity))]
    return allowed_in(namespace, (each for each in found if each and issued_spec(each)), settings)


def _as_released(
    name: Name, identity: str, account: ServiceAccount, allowed: Sequence[Issued], settings: IssuerSettings
) -> Order | None:
    """A Secret of 0.2 keeps that release's names, and does for every identity that its namespace may use."""
    if not (allowed := [each for each in allowed if each.delivery == "Secret"] or allowed):
        return None
    lifetime = min((each.lifetime or "24h" for each in allowed), key=as_duration)
    terms = Issued(lifetime=lifetime, java=any(each.java for each in allowed))
    with_wildcard = dataclasses.replace(account, annotations={names.SERVICES: "*", **account.annotations})
    return Order.of(*name, identity, with_wildcard, terms, (), settings)
