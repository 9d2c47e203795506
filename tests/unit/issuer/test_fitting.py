from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from webhook.controllers.issuer.fitting import Fitting, Want
from webhook.issuer.authority import IssuerSettings
from webhook.issuer.ledger import Entry
from webhook.issuer.record import CertificateRecord
from webhook.resources.core import ServiceAccount
from webhook.resources.identity import Issued
from webhook.resources.services import Service

WANT = Want("shop", "secret", "mesh", ServiceAccount("web", {}), Issued(), (), IssuerSettings())
RECORD = CertificateRecord(
    identity="mesh", account="web", spiffe_id="", common_name="", not_before=100, not_after=400, root="", roots=()
)
ENTRY = Entry(certificate=RECORD, terms=Issued(), account_uid="", version="1")


def found(want=WANT, noted=ENTRY, entry=ENTRY, ca="first", now=150, is_known_good=True):
    secrets = SimpleNamespace(
        ledger={("shop", "secret"): entry},
        ca=SimpleNamespace(authority=ca and SimpleNamespace(version=ca), clock=SimpleNamespace(time=lambda: now)),
        doubts=SimpleNamespace(is_known_good=lambda *_: is_known_good),
    )
    fitting = Fitting(secrets)
    fitting.note(WANT, noted, SimpleNamespace(version="first"), ["A warning."])
    return fitting.found_for(want)


def test_the_next_pod_gets_the_same_certificate_and_warnings():
    assert found() == (RECORD, ["A warning."])


@pytest.mark.parametrize(
    "change",
    [
        {"want": WANT._replace(services=(Service("web", (("app", "web"),)),))},
        {"want": WANT._replace(terms=Issued(java=True))},
        {"entry": None},
        {"entry": replace(ENTRY, version="2")},
        dict.fromkeys(("noted", "entry"), replace(ENTRY, unused_since=120)),
        {"ca": None},
        {"ca": "second"},
        {"now": 99},
        {"now": 200},
        {"is_known_good": False},
    ],
)
def test_after_any_change_it_is_worked_out_again(change):
    assert found(**change) is None
