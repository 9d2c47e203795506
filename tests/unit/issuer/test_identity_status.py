"""The status of an issued identity, at a moment that a real clock rarely shows."""

from itertools import chain, repeat
from unittest.mock import Mock, PropertyMock

from webhook.controllers.issuer.identities import IssuedIdentity
from webhook.controllers.issuer.renewals import Deliveries
from webhook.issuer.authority import IssuerSettings
from webhook.resources.identity import IdentitySpec, Issued
from webhook.resources.kinds import CLUSTER_IDENTITY, Key, Resource
from webhook.resources.status import IdentityStatus, Reason
from webhook.runtime.owner import Desired, Written
from webhook.runtime.status import StatusUpdate


def test_the_ca_may_expire_while_the_status_is_worked_out():
    ca = Mock(problem=None, settings=IssuerSettings())
    type(ca).authority = PropertyMock(side_effect=chain([Mock(permits=lambda _: False)], repeat(None)))
    mesh, status = Resource(Key(CLUSTER_IDENTITY, "", "mesh"), IdentitySpec()), IdentityStatus()
    identity = IssuedIdentity(Mock(ca=ca, deliveries=Deliveries()), mesh, Issued(), ["shop"], status)
    plain = Desired(report=lambda _: StatusUpdate(mesh, status, (Reason.VALID, "")))

    *_, verdict = identity.added_to(plain).report(Written())

    assert verdict.reason is Reason.NAME_NOT_PERMITTED
