"""PodCertificateRequests in v1beta1 and v1, which no API server of the tests serves.

Requests and answers go through the Kubernetes client's models, which are generated from the published schema and
refuse an unknown or missing field. `accepted` restates the rules by which kube-apiserver validates a status.
"""

import base64
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given
from hypothesis import strategies as st
from kubernetes import client

from tests.harness.issuing import SETTINGS, account, built_in_ca, handshake, names_in
from webhook.issuer.requests import Denial, NotYet, PodCertificateRequest, certificate_for, issued_status, terms_for
from webhook.kube.decoding import decode
from webhook.pki.signing import key_pem
from webhook.resources.identity import Issued
from webhook.resources.services import Service

CA = built_in_ca()
NOW = datetime.now(UTC)
SECOND, MINUTE, HOUR = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1)
WEB, ALLOWED = account(), (Issued(delivery="PodCertificate"),)
MODELS = {"v1beta1": client.V1beta1PodCertificateRequest, "v1": client.V1PodCertificateRequest}
KEYS = {
    "ECDSAP256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ECDSAP384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "ECDSAP521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "ED25519": ed25519.Ed25519PrivateKey.generate,
    "RSA3072": lambda: rsa.generate_private_key(65537, 3072),
    "RSA4096": lambda: rsa.generate_private_key(65537, 4096),
}
KEY = KEYS["ECDSAP256"]()


def encoded(data):
    return base64.b64encode(data).decode()


def as_pkix(key):
    der = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return {"pkixPublicKey": encoded(der), "proofOfPossession": encoded(b"for the API server"), "stubPKCS10Request": ""}


def as_stub(key, subject="", extensions=()):
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name.from_rfc4514_string(subject))
    for extension in extensions:
        builder = builder.add_extension(extension, critical=True)
    has_own_hash = isinstance(key, ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey)
    stub = builder.sign(key, None if has_own_hash else hashes.SHA256())
    return {"stubPKCS10Request": encoded(stub.public_bytes(Encoding.DER))}


FORMS = [("v1beta1", as_pkix), ("v1beta1", as_stub), ("v1", as_stub)]
IN_EVERY_FORM = pytest.mark.parametrize(("version", "key_fields"), FORMS)
IN_EVERY_VERSION = pytest.mark.parametrize("version", MODELS)


def request(version, **spec):
    return in_schema({
        "apiVersion": f"certificates.k8s.io/{version}",
        "kind": "PodCertificateRequest",
        "metadata": {"name": "req-1", "namespace": "shop", "uid": "1", "creationTimestamp": f"{NOW:%FT%TZ}"},
        "spec": {
            "signerName": "identity-webhook.io/workload",
            "podName": "web-0", "podUID": "2", "nodeName": "node", "nodeUID": "3",
            "serviceAccountName": "web", "serviceAccountUID": WEB.uid, "maxExpirationSeconds": 86400,
            **as_stub(KEY),
            **spec,
        },
        "status": {},
    })  # fmt: skip


def in_schema(obj):
    model = MODELS[obj["apiVersion"].rpartition("/")[2]]
    model.model_validate_json(json.dumps(obj), by_name=False)
    return obj


def read(obj):
    return decode(json.dumps(obj).encode(), PodCertificateRequest)


def answer(obj, allowed=ALLOWED, owner=WEB, authority=CA, now=NOW):
    assert read(obj).is_pending
    try:
        terms, services = terms_for(read(obj), allowed), [Service("web", (("app", "web"),))]
        certificate, _ = certificate_for(read(obj), terms, owner, services, authority, SETTINGS, now)
        return issued_status(certificate, authority, now, has_identity=True)
    except Denial as denial:
        return denial.status(now)


def outcome(obj, status):
    assert not read(in_schema(obj | {"status": status})).is_pending
    (condition,) = status["conditions"]
    assert condition["status"] == "True"
    assert re.fullmatch("[A-Za-z]+", condition["reason"])
    return condition["type"], condition["reason"]


def denied(obj, **circumstances):
    """The reason."""
    status = answer(obj, **circumstances)
    kind, reason = outcome(obj, status)
    assert (kind, list(status)) == ("Denied", ["conditions"])
    return reason


def accepted(obj, status, key=KEY, now=NOW):
    """The leaf."""
    assert outcome(obj, status)[0] == "Issued"
    leaf, *_ = x509.load_pem_x509_certificates(status["certificateChain"].encode())
    assert set(re.findall("-----BEGIN (.*)-----", status["certificateChain"])) == {"CERTIFICATE"}
    assert leaf.public_key() == key.public_key()
    assert all(all(name.split(".")) for name in names_in(leaf))
    start, refresh, end = (datetime.fromisoformat(status[each]) for each in ("notBefore", "beginRefreshAt", "notAfter"))
    assert (start, end) == (leaf.not_valid_before_utc, leaf.not_valid_after_utc)
    assert abs(start - now) < 5 * MINUTE
    assert HOUR <= end - start <= obj["spec"]["maxExpirationSeconds"] * SECOND
    assert start + 10 * MINUTE <= refresh <= end - 10 * MINUTE
    return leaf


@pytest.mark.parametrize(
    "mistake", [{"pkixPublicKey": ""}, {"serviceAccountUid": "1"}, {"pod_name": "web-0"}, {"nodeName": None}]
)
def test_the_models_refuse_what_is_not_in_the_schema(mistake):
    with pytest.raises(ValueError, match="validation error"):
        request("v1", **mistake)


def test_the_models_refuse_an_unknown_field_in_a_status():
    with pytest.raises(ValueError, match="validation error"):
        in_schema(request("v1") | {"status": {"refreshAt": "2030-01-01T00:00:00Z"}})


@pytest.mark.parametrize("key_type", KEYS)
def test_every_key_type_gets_a_working_certificate_in_every_form(key_type):
    key = KEYS[key_type]()
    for version, key_fields in FORMS:
        status = answer(obj := request(version, **key_fields(key)))
        accepted(obj, status, key)
        files = {"ca.crt": CA.roots, "credentials.pem": key_pem(key) + status["certificateChain"].encode()}
        handshake(files, files)


@pytest.mark.parametrize(
    ("fields", "absent"),
    [
        (as_pkix(KEY), "stubPKCS10Request"),  # Kubernetes 1.35
        (as_pkix(KEY) | {"stubPKCS10Request": None}, None),  # 1.36, from an older kubelet
        ({"pkixPublicKey": None, "proofOfPossession": None}, None),  # 1.36
    ],
)
def test_go_leaves_the_unused_key_field_out_or_makes_it_null(fields, absent):
    obj = request("v1beta1")
    sent = obj | {"spec": {name: value for name, value in (obj["spec"] | fields).items() if name != absent}}
    accepted(obj, answer(sent))


def test_with_both_key_fields_the_stub_counts_as_it_does_for_the_api_server():
    obj = request("v1beta1", **as_pkix(KEYS["ECDSAP256"]()) | as_stub(KEY))
    accepted(obj, answer(obj))


@IN_EVERY_VERSION
def test_nothing_but_the_key_is_taken_from_a_stub(version):
    wanted = x509.BasicConstraints(True, None), x509.SubjectAlternativeName([x509.DNSName("web.bank.svc")])
    obj = request(version, **as_stub(KEY, "CN=admin,O=system:masters", wanted))
    leaf = accepted(obj, answer(obj))
    assert leaf.subject.rfc4514_string() == "CN=web@shop"
    assert names_in(leaf) == ["web.shop.svc", "web.shop.svc.cluster.local"]
    assert names_in(leaf, x509.UniformResourceIdentifier) == ["spiffe://cluster.local/ns/shop/sa/web"]
    assert not leaf.extensions.get_extension_for_class(x509.BasicConstraints).value.ca


@IN_EVERY_FORM
@pytest.mark.parametrize(
    "key",
    [rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP224R1()), ed448.Ed448PrivateKey.generate()],
    ids=["RSA2048", "P-224", "Ed448"],
)
def test_another_key_type_is_denied(version, key_fields, key):
    assert denied(request(version, **key_fields(key))) == "UnsupportedKeyType"


@pytest.mark.parametrize("field", ["pkixPublicKey", "stubPKCS10Request"])
@pytest.mark.parametrize("data", [b"junk", b"\x30\x00"])
def test_an_unreadable_key_is_denied(field, data):
    assert denied(request("v1beta1", **{"stubPKCS10Request": "", field: encoded(data)})) == "UnsupportedKeyType"


@pytest.mark.parametrize("nothing", ["", None])
def test_a_request_whose_key_does_not_show_stays_pending(nothing):
    """As v1 shows that of a kubelet of 1.35."""
    with pytest.raises(NotYet):
        answer(request("v1") | {"spec": request("v1")["spec"] | {"stubPKCS10Request": nothing}})


@IN_EVERY_VERSION
def test_user_annotations_are_denied(version):
    obj = request(version, unverifiedUserAnnotations={"identity-webhook.io/services": "web"})
    assert denied(obj) == "InvalidUnverifiedUserAnnotations"


@IN_EVERY_VERSION
def test_a_service_account_that_is_gone_or_was_made_again_is_denied(version):
    assert denied(request(version), owner=None) == "UnknownServiceAccount"
    assert denied(request(version, serviceAccountUID="an-earlier-one")) == "UnknownServiceAccount"


@IN_EVERY_VERSION
def test_a_namespace_with_no_issued_identity_is_denied_after_two_minutes(version):
    with pytest.raises(NotYet):
        answer(request(version), allowed=(), now=NOW + 118 * SECOND)
    assert denied(request(version), allowed=(), now=NOW + 2 * MINUTE) == "NotAllowed"


@pytest.mark.parametrize("circumstances", [{"authority": None}, {"now": CA.not_after - HOUR + SECOND}])
def test_without_a_ca_that_lasts_an_hour_it_stays_pending(circumstances):
    with pytest.raises(NotYet):
        answer(request("v1"), **circumstances)


SECONDS = st.sampled_from([3600, 3601, 7_862_400]) | st.integers(3600, 7_862_400)


@given(st.sampled_from(list(MODELS)), SECONDS, st.lists(SECONDS, min_size=1), SECONDS, st.integers(0, 999_999))
def test_the_times_are_within_the_api_servers_bounds_and_ours(version, requested, lifetimes, left, microseconds):
    """`left` is what remains of the CA's life."""
    allowed = [Issued(lifetime=f"{seconds // 60}m{seconds % 60}s") for seconds in lifetimes]
    now = CA.not_after - timedelta(seconds=left, microseconds=microseconds)
    obj = request(version, maxExpirationSeconds=requested)
    leaf = accepted(obj, answer(obj, allowed, now=now), now=now)
    longest = min(requested, requested if requested in lifetimes else lifetimes[0]) * SECOND
    assert leaf.not_valid_after_utc == min(leaf.not_valid_before_utc + longest, CA.not_after)
