"""Gives each replica the CA to sign with, and lets the leader move the issuer from one CA to the next."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from webhook import metrics
from webhook.controllers.issuer.ca_objects import CAObjects, Stored
from webhook.controllers.issuer.ca_sources import CASources
from webhook.issuer.authority import Authority, IssuerSettings
from webhook.issuer.keyring import Keyring
from webhook.issuer.roots import HISTORY, RootHistory
from webhook.issuer.succession import FORCE, START, Findings, Offer, Succession, forced, resume
from webhook.kube import apis
from webhook.kube.errors import ApiError
from webhook.kube.shared_read import SharedRead
from webhook.resources import names
from webhook.resources.kinds import issued_spec
from webhook.resources.status import NotReady, Reason
from webhook.resources.text import InputError, quote
from webhook.runtime.clock import ClockSkew
from webhook.runtime.controller import LeaderlessController, Runtime

log = logging.getLogger(__name__)

_IDLE = timedelta(minutes=10)


class CAController(LeaderlessController):
    """Holds the last good CA for whatever signs, and says in `problem` what keeps it from being the wanted one.

    Every replica signs with the CA that is stored, under the roots that the history calls published. Only the leader
    changes those, so replicas whose flags differ during an upgrade do not quarrel. Before the first CA, any may.
    Whatever is stored, the replica goes on admitting pods.
    """

    name = "ca"

    def __init__(self, runtime: Runtime, settings: IssuerSettings) -> None:
        namespace = runtime.state.webhook_namespace
        settings = settings._replace(excluded_namespaces=settings.excluded_namespaces | {namespace})
        super().__init__(runtime, *_watched(namespace, settings))
        self._configured = self.settings = settings  # the second has the domains of the CA that signs
        self._objects, self._sources = CAObjects(runtime), CASources(runtime, settings, lambda: self.queue.add(None))
        self.upstreams = self._sources.upstreams
        self.key_secrets = {names.ISSUER, settings.secret_name or names.ISSUER}  # which no resource may read
        self.history = RootHistory()
        self.succession: Succession | None = None  # as it last stood
        self.has_looked = asyncio.Event()
        self._authority: Authority | None = None  # the last good one
        self._problem: str | None = "The issuer's CA has not been read yet."
        self._tell_leader: Callable[[], None] | None = None  # while this replica leads
        self._findings = Findings()
        self._published_roots = SharedRead(self._read_published_roots)
        metrics.ISSUER_READY.samples = lambda: [((), self._is_ready)]

    @property
    def authority(self) -> Authority | None:
        """The CA to sign with. Its roots are published, it was not replaced, and both clocks say it is in date."""
        authority, readings = self._authority, self.clock.readings()
        if not authority or not readings.is_tolerable:
            return None
        return authority if authority.not_before <= readings.agreed() < authority.not_after else None

    @property
    def problem(self) -> str | None:
        try:
            self.clock.readings().agreed()
        except ClockSkew as skew:
            return str(skew)
        return self._problem

    @property
    def roots(self) -> bytes:
        """They are known even while this replica cannot sign."""
        return self.history.pem

    async def is_published(self, authority: Authority) -> bool:
        """Whether its roots are published at this moment. Our watch may be behind the replacement of a stolen CA."""
        return await self._published_roots.get() == authority.roots

    async def _read_published_roots(self) -> bytes | None:
        data = await self._objects.read_map(HISTORY)
        if history := self.history if data == self.history.encode() else RootHistory.decode(data):
            return history.pem
        return (await self._objects.read_map(names.ISSUER)).get("ca.crt")

    def wake_identities(self) -> None:
        """A change of the issuer counts as one of each issued identity."""
        for resource in filter(issued_spec, self.state.catalog.within("")):
            self.state.changes.resource.send(resource.key)

    @contextmanager
    def leading(self, history_changed: Callable[[], None]) -> Iterator[None]:
        """For one term, this replica's flags say which CA is wanted."""
        self._tell_leader = history_changed
        self.queue.add(None)
        try:
            yield
        finally:
            self._tell_leader, self._findings = None, Findings()

    def act_on(self, findings: Findings) -> None:
        if findings != self._findings:
            self._findings = findings
            self.queue.add(None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.upstreams.run())
            await super().run()

    async def reconcile(self, _: None) -> float:
        try:
            succession = await self._keep()
        except (InputError, ClockSkew) as error:
            self._report(str(error))
            raise NotReady(Reason.ISSUER_UNAVAILABLE, str(error)) from error
        except ApiError as error:
            # Another replica's write, a deletion or a passing fault of the API server is no news at first.
            if self.queue.is_failing(None) or not (error.is_transient or error.status == 404):
                self._report(str(error))
            raise
        except Exception:
            self._report("The issuer's CA cannot be read, because of an internal error. The log has more.")
            raise
        if succession is None:
            return 0
        if self._authority or not any(each and each.is_pending for each in (succession.signer, succession.wanted)):
            self._report(succession.problem)
        return (min([*succession.moments, succession.now + _IDLE]) - succession.now).total_seconds()

    async def _keep(self) -> Succession | None:
        """Returns None if it has stored something, which it must read back."""
        stored, now = await self._objects.read(), self.clock.readings().agreed()
        if history := self._objects.history_in(stored, now):
            self._follow(history)
        if await self._objects.write_back(stored, history):
            return None
        wanted = await self._sources.wanted(stored.replaced, now)
        if self._tell_leader and stored.request == FORCE and await self._force(stored, history, wanted, now):
            return None
        keyring = self._objects.open(stored, history, wants_built_in=wanted is None)
        in_use, history = resume(keyring, history, stored.published, wanted, now)
        installation = await self._sources.installation() if in_use.external and not wanted else ""
        signer = await self._sources.kept(in_use.external)
        succession = Succession(in_use, history, stored.published, signer, wanted, self._configured, installation, now)
        self._adopt(succession)
        may_change = self._tell_leader is not None or not history.signing
        return None if may_change and await self._advance(succession, stored, keyring) else succession

    async def _force(self, stored: Stored, history: RootHistory | None, wanted: Offer | None, now: datetime) -> bool:
        """It needs nothing from the Secret, which may be damaged. It does wait until the wanted CA can sign."""
        if wanted and not wanted.authorities:
            return False
        replacement = forced(history or RootHistory(), self._objects.known_roots(stored), wanted, self._configured, now)
        await self._objects.store_replacement(replacement, stored)
        log.warning("replaced the issuer's CA by force, as its annotation asked")
        if history and history.signing == replacement.history.signing:
            log.warning("the root is the same, so a stolen intermediate stays valid until it expires")
        return True

    async def _advance(self, succession: Succession, stored: Stored, keyring: Keyring) -> bool:
        """Takes the next step, and returns whether there was one. `keyring` is as the Secret has it."""
        if succession.history.roots and not stored.history:
            await self._objects.store_history(succession.history, stored)
        elif stored.request == START and not succession.wanted:
            await self._objects.store_keyring(succession.started(), stored, answers_request=True)
        elif (next_keyring := succession.next_keyring()) != keyring and next_keyring.signing_root:
            await self._objects.store_keyring(next_keyring, stored)
        else:
            history = succession.next_history(self._findings)
            if has_changed := history != (stored.history or RootHistory()):
                await self._objects.store_history(history, stored)
            if await self._objects.publish(history.pem, stored) or has_changed:
                return True
            _check_request(stored.request, succession)
            return False
        return True

    def _adopt(self, succession: Succession) -> None:
        self.succession, authority = succession, succession.authority
        if external := succession.keyring.external:
            self.key_secrets.add(external.secret_name or names.ISSUER)
        self._follow(succession.history)
        if authority and authority.root_id in self.history.ids:
            authority = dataclasses.replace(authority, edition=succession.edition, last_force=self.history.last_force)
            self._sign_with(authority, succession.keyring.in_force(self._configured))

    def _follow(self, history: RootHistory) -> None:
        """The last good CA goes on while its root is the one that signs, unless a change was forced meanwhile."""
        before, self.history, authority = self.history, history, self._authority
        if history == before:
            return
        if is_forced := bool(before.roots) and history.forced_at != before.forced_at:
            self.upstreams.keep_only()  # their keys may be stolen too
        if authority and not is_forced and authority.root_id == history.signing and history.signing in history.ids:
            self._sign_with(authority, self.settings)
        else:
            self._authority = None
        self.wake_identities()
        if self._tell_leader:
            self._tell_leader()

    def _sign_with(self, authority: Authority, settings: IssuerSettings) -> None:
        authority, before = dataclasses.replace(authority, roots=self.history.pem), self._authority
        if before and (before.version, self.settings) == (authority.version, settings):
            return
        self._authority, self.settings = authority, settings
        if not before or before.chain != authority.chain:
            _announce(authority)
        self.wake_identities()

    @property
    def _is_ready(self) -> bool:
        """An upstream's faults have an alert of their own while this replica can still sign."""
        succession = self.succession
        offers = (succession.signer, succession.wanted if self._configured.upstream else None) if succession else ()
        is_upstreams = any(each and each.problem == self._problem for each in offers)
        return self.problem is None or bool(is_upstreams and self.authority)

    def _report(self, problem: str | None) -> None:
        self.has_looked.set()
        if problem != self._problem:
            self._problem = problem
            if problem:
                log.error("the issuer is not ready", extra={"error": problem})
            self.wake_identities()


def _watched(namespace: str, settings: IssuerSettings) -> list[tuple[str, str]]:
    secrets = names.ISSUER, settings.secret_name
    config_maps = names.ISSUER, HISTORY, names.REPLACED_ROOTS, settings.upstream and settings.upstream.roots_config_map
    watched = [(apis.SECRETS.path(namespace), name) for name in secrets if name]
    return watched + [(apis.CONFIG_MAPS.path(namespace), name) for name in config_maps if name]


def _check_request(request: str | None, succession: Succession) -> None:
    """One that is still there cannot be answered. It must not lie in wait for some later change."""
    if request is None:
        return
    if request == FORCE:
        why = f"It waits for a CA that can sign. {succession.problem or ''}".strip()
    elif request == START:
        why = "That is for the built-in CA, and the chart names another. Remove it."
    else:
        why = f"Set it to {FORCE} or {START}, or remove it."
    raise InputError(f"The annotation {names.ROTATE} of Secret {quote(names.ISSUER)} is {quote(request)}. {why}")


def _announce(authority: Authority) -> None:
    metrics.ISSUER_EXPIRY.samples = lambda: [((), authority.not_after.timestamp())]
    metrics.ISSUER_LIFETIME.samples = lambda: [((), (authority.not_after - authority.not_before).total_seconds())]
    log.info("signing", extra={"sha256": authority.chain[0].fingerprint, "expires": authority.not_after})
