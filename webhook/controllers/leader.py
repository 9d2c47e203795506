"""The controllers that only one replica runs."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from webhook import metrics
from webhook.admission import Admission
from webhook.controllers.bundles.controller import BundleController
from webhook.controllers.bundles.refresh import Refresher
from webhook.controllers.credentials.controller import CredentialsController
from webhook.controllers.events import Events
from webhook.controllers.pods.missed import MissedPods
from webhook.controllers.pods.rolled_out import RolledOutController
from webhook.controllers.restarts.disabled import with_restarts_disabled
from webhook.kube.proxy import ProxySettings
from webhook.resources import names
from webhook.runtime.controller import Runtime
from webhook.runtime.manager import Manager
from webhook.state.changes import Changes
from webhook.workloads.restart_policy import RestartSettings
from webhook.workloads.running import RunningPods
from webhook.workloads.usage import Usages

if TYPE_CHECKING:
    from webhook.controllers.issuer.secrets import IssuedSecrets


@dataclass
class Leader:
    """Starts them anew each time that this replica gets the Lease. A feature that is off has None."""

    runtime: Runtime
    admission: Admission
    events: Events
    issued_secrets: "IssuedSecrets | None"
    restarts: RestartSettings | None
    refresh_rate: float | None  # pods a second
    remote_sources: ProxySettings | None = None

    def __post_init__(self) -> None:
        # A series that appears with its first failure has no increase for an alert to see.
        self._errors = metrics.CONTROLLER_ERRORS.labels("leader")
        for each in BundleController, CredentialsController, RolledOutController, MissedPods, Refresher:
            metrics.CONTROLLER_LAG.labels(each.name)
            metrics.CONTROLLER_FAILING.labels(each.name)

    @property
    def key_secrets(self) -> set[str]:
        """Names the Secrets of our namespace that no resource may read."""
        return self.issued_secrets.ca.key_secrets if self.issued_secrets else {names.ISSUER}

    async def serve_term(self) -> None:
        try:
            with metrics.LEADER.track_inprogress(), self._errors.count_exceptions():
                async with asyncio.TaskGroup() as tasks:
                    self._start_controllers(Manager(self.runtime, tasks, self.key_secrets))
        finally:
            self.runtime.state.changes = Changes()

    def _start_controllers(self, manager: Manager) -> None:
        """Those of a feature that can be off are imported here, so that they then cost nothing."""
        start, renewals, certificates, signed = manager.start, None, None, None
        pods = start(RunningPods(manager.state.client, manager.clock))
        usages = Usages(manager.state, pods, manager.clock)
        missed = start(MissedPods(manager, pods, self.admission, self.events))
        if self.issued_secrets:
            from webhook.controllers.issuer.renewals import Renewals
            from webhook.controllers.issuer.signed import SignedPods
            from webhook.controllers.issuer.signer import PodCertificateSigner
            from webhook.controllers.issuer.signer_change import SignerChange
            from webhook.controllers.issuer.validity import NewCertificates
            from webhook.controllers.pods.certificates import OutdatedCertificates

            renewals = start(Renewals(manager, self.issued_secrets, pods, self.events))
            certificates = start(OutdatedCertificates(manager, usages, missed, NewCertificates(self.issued_secrets)))
            signed = start(SignedPods(manager))
            start(PodCertificateSigner(manager, self.issued_secrets.ca, signed, self.events))
            start(SignerChange(manager, usages, renewals, signed))
        start(BundleController(manager, usages, self.events))
        if self.remote_sources:
            from webhook.controllers.remote.controller import RemoteSources

            own_domain = self.issued_secrets.ca.settings.trust_domain if self.issued_secrets else None
            start(RemoteSources(manager, self.remote_sources, own_domain))
        start(CredentialsController(manager, usages, renewals, signed))
        recount = start(RolledOutController(manager, usages, missed, certificates)).queue.add
        if self.refresh_rate:
            start(Refresher(manager, self.refresh_rate))
        if self.restarts:
            from webhook.controllers.restarts.controller import RestartController

            start(
                RestartController(
                    manager, usages, missed, self.admission, self.events, recount, certificates, self.restarts
                )
            )
        if not self.restarts or not self.restarts.on_change:
            manager.statuses.add_contributor(with_restarts_disabled)
