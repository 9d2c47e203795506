"""Keeps this replica's own intermediates in memory, and asks their upstreams for new ones in time."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from webhook import metrics
from webhook.controllers.issuer.upstream.cert_manager import CertManager
from webhook.controllers.issuer.upstream.replicas import News, Replicas
from webhook.controllers.issuer.upstream.standing import Standing, Upstream
from webhook.controllers.issuer.upstream.vault import Vault
from webhook.issuer.authority import Authority, IssuerSettings
from webhook.issuer.intermediates import (
    LONGEST_PAUSE,
    Cause,
    Intermediate,
    Lifetimes,
    Request,
    UpstreamError,
    best_of,
    worth_keeping,
)
from webhook.resources.kinds import issued_spec
from webhook.resources.text import quote
from webhook.runtime.controller import Controller, Runtime

log = logging.getLogger(__name__)

_CHECK_EVERY = timedelta(minutes=2)  # so that a fault shows before a replica restarts, and loses its key
_FIRST_TRY_SECONDS = 10  # for which a new replica waits for an answer before it admits pods
_LEAVING_SECONDS = 2


class Held(NamedTuple):
    """What this replica has from one upstream."""

    authorities: tuple[Authority, ...]  # one for each root, newest first
    problem: str | None  # the worst of any replica
    is_first_try: bool
    is_lacked_elsewhere: bool  # no upstream signs yet, and another replica could not sign if this one did


class UpstreamController(Controller[IssuerSettings]):
    """Runs on every replica, beside the CA's controller, which says what to hold and decides what signs.

    Each replica has keys of its own, so two of them sign with different intermediates under the same root.
    An answer replaces an intermediate only once it has passed every check.
    """

    name = "upstream"

    def __init__(self, runtime: Runtime, changed: Callable[[], None]) -> None:
        super().__init__(runtime)
        self._runtime, self._changed = runtime, changed
        self._standings: dict[IssuerSettings, Standing] = {}
        self._dropped: list[Upstream] = []  # each may have a request to withdraw
        self._replicas = Replicas(runtime, self._own_report, self._hear_of_the_others)
        self._is_needed = asyncio.Event()

    def held(self, settings: IssuerSettings, roots: bytes) -> Held:
        """Starts to ask that upstream, if it has not yet. `changed` is called whenever this may answer otherwise."""
        now = self.clock.now()
        if settings not in self._standings:
            self._standings[settings] = Standing(self._connect(settings), b"")
            self._is_needed.set()
            self.clock.call_later(_FIRST_TRY_SECONDS, partial(self._end_first_try, self._standings[settings]))
        if (standing := self._standings[settings]).roots != roots:
            standing.roots = roots
            self.queue.add(settings)
        authorities = tuple(each.authority for each in best_of(standing.intermediates, now))
        own = self._problem_with(settings)
        reports = [(self._can_sign(), own), *((each.can_sign, each.problem) for each in self._replicas.others.values())]
        # That of a replica which cannot sign comes first.
        worst = next((problem for _, problem in sorted(reports, key=itemgetter(0)) if problem), None)
        is_in_use = any(each.signing_root for each in self._standings.values())
        is_lacked = not is_in_use and not all(each.can_sign for each in self._replicas.others.values())
        return Held(authorities, worst, not authorities and not own, is_lacked)

    def sign_under(self, root: str, settings: IssuerSettings | None) -> None:
        """Says which upstream signs now, if any does, and under which root. A replica that lacks it asks at once."""
        for key, standing in self._standings.items():
            if standing.signing_root != (signing_root := root if key == settings else ""):
                standing.signing_root = signing_root
                if not standing.fit_to_sign(self.clock.now()):
                    standing.asked_under = b""
                self.queue.add(key)

    def keep_only(self, *settings: IssuerSettings) -> None:
        """Drops the keys of all others. For one of those, `held` would then ask afresh."""
        for each in self._standings.keys() - settings:
            self._dropped.append(self._standings.pop(each).upstream)
            self.queue.add(each)

    def should_give_way(self) -> bool:
        """Whether another replica had better lead, since it can sign and this one cannot."""
        others = self._replicas.others.values()
        return bool(self._standings) and not self._can_sign() and any(each.can_sign for each in others)

    async def run(self) -> None:
        await self._is_needed.wait()
        metrics.UPSTREAM_FAILING.samples = lambda: [
            ((cause,), 1) for cause in {error.cause for error in map(self._error_of, self._standings.values()) if error}
        ]
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.queue.run())
                tasks.create_task(self._replicas.run())
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LEAVING_SECONDS):
                    withdrawals = (each.upstream.withdraw() for each in self._standings.values())
                    await asyncio.gather(self._replicas.leave(), *withdrawals)

    async def reconcile(self, settings: IssuerSettings) -> float | None:
        try:
            return await self._keep(settings)
        finally:
            self._announce()

    def _end_first_try(self, standing: Standing) -> None:
        standing.is_first_try = False
        self._announce()

    def _announce(self) -> None:
        self._replicas.queue.add(None)
        self._changed()

    async def _keep(self, settings: IssuerSettings) -> float | None:
        while self._dropped:
            await self._dropped.pop().withdraw()
        if not (standing := self._standings.get(settings)):
            return None
        began = self.clock.now()
        try:
            if self._is_due(standing):
                await self._renew(settings, standing)
            else:
                await standing.upstream.check()
        except UpstreamError as error:
            if str(error) != str(standing.error):
                level, upstream = logging.INFO if error.cause is Cause.PENDING else logging.WARNING, settings.upstream
                log.log(level, "no new intermediate", extra={"upstream": str(upstream), "error": str(error)})
            pause = standing.note_failure(error, self.clock.now())
        else:
            standing.note_success()
            pause = _CHECK_EVERY.total_seconds()
        now = self.clock.now()
        standing.intermediates = worth_keeping(standing.intermediates, now)
        # A moment may have passed while we waited for the upstream.
        waits = (max(0, (each - now).total_seconds()) for each in standing.moments(self._lifetimes) if each > began)
        return min([pause, *waits])

    def _connect(self, settings: IssuerSettings) -> Upstream:
        assert settings.upstream
        if vault := settings.upstream.vault:
            return Vault(vault, self.state)
        assert settings.upstream.cert_manager
        return CertManager(settings.upstream.cert_manager, self._runtime, self._replicas.me, self._is_awaited)

    def _is_awaited(self, replica: str, request: str) -> bool:
        own = (each.request.name for each in self._standings.values() if each.request)
        return self._replicas.may_be_running(replica) or request in own

    def _is_due(self, standing: Standing) -> bool:
        if not standing.intermediates or standing.asked_under != standing.roots:
            return True
        newest, now = standing.intermediates[0], self.clock.now()
        lacks_a_root = not standing.fit_to_sign(now) or self._has_moved_since(newest.received_at)
        if lacks_a_root and now >= newest.received_at + LONGEST_PAUSE:
            return True
        return now >= newest.renewal_time(self._lifetimes)

    def _has_moved_since(self, moment: datetime) -> bool:
        """Whether another replica has since been answered under a root that is new to this one, which must follow."""
        ours = {each.authority.root_id for standing in self._standings.values() for each in standing.intermediates}
        theirs = filter(None, (each.intermediate for each in self._replicas.others.values()))
        return any(each.received_at > moment and each.root not in ours for each in theirs)

    async def _renew(self, settings: IssuerSettings, standing: Standing) -> None:
        self.clock.readings().agreed()  # with a wrong clock, no answer can be judged
        request = standing.request = standing.request or Request(settings)
        chain = await standing.upstream.sign(request)
        standing.request = None
        new = Intermediate.accept(request, chain, standing.roots, self._lifetimes, self.clock.now())
        standing.intermediates.insert(0, new)
        standing.asked_under = standing.roots
        fields = {"upstream": str(settings.upstream), "serial": new.holding.serial, "expires": new.authority.not_after}
        log.info("got an intermediate", extra=fields)

    def _error_of(self, standing: Standing) -> UpstreamError | None:
        return standing.worth_reporting(self._lifetimes, self.clock.now())

    def _problem_with(self, settings: IssuerSettings) -> str | None:
        standing = self._standings[settings]
        if not (error := self._error_of(standing)):
            return None
        usable = standing.fit_to_sign(self.clock.now())
        effect = f"signs with one that ends {usable[0].authority.not_after:%F %R} UTC" if usable else "cannot sign"
        return (
            f"{settings.upstream} gives no fit intermediate, so replica {quote(self._replicas.host)} {effect}. {error}"
        )

    def _newest(self) -> Intermediate | None:
        now = self.clock.now()
        usable = [each for standing in self._standings.values() for each in best_of(standing.intermediates, now)]
        return max(usable, key=lambda each: each.received_at, default=None)

    def _can_sign(self) -> bool:
        """Goes by the upstream that signs or, until one does, by the one that is about to."""
        standings = [each for each in self._standings.values() if each.signing_root] or self._standings.values()
        return any(each.fit_to_sign(self.clock.now()) for each in standings)

    def _own_report(self) -> News:
        newest, problem = self._newest(), next(filter(None, map(self._problem_with, self._standings)), None)
        return newest.holding if newest else None, problem, self._can_sign()

    def _hear_of_the_others(self) -> None:
        self._changed()
        self.queue.add(*(key for key, each in self._standings.items() if not each.error and self._is_due(each)))

    @property
    def _lifetimes(self) -> Lifetimes:
        return Lifetimes.of(filter(None, map(issued_spec, self.state.catalog.within(""))))
