"""`serve --config`, as a process, over TLS."""

import json
import socket
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest
import yaml

from tests.harness.admission import answer_of
from tests.harness.certificates import Authority
from tests.harness.objects import env, pod, resource, review
from tests.harness.processes import free_port
from tests.harness.webhook import Webhook, cli

JSON = {"Content-Type": "application/json"}
LIMIT = 7 * 2**20


@pytest.fixture(scope="module")
def authority():
    return Authority("serving")


@pytest.fixture(scope="module")
def arguments(tmp_path_factory, authority):
    directory = tmp_path_factory.mktemp("serve")
    authority.issue("webhook", hosts=["127.0.0.1"]).write(directory)
    config = directory / "config.yaml"
    config.write_text(yaml.safe_dump(resource("ClusterIdentity", "vault", podSelector={}, token={"audience": "vault"})))
    return directory, f"--config={config}", f"--cert-dir={directory}"


@pytest.fixture(scope="module")
def server(arguments):
    with Webhook(*arguments) as webhook:
        yield webhook


@pytest.fixture
def client(server, authority):
    with server.client(authority.pem) as client:
        yield client
        assert client.post("/mutate", json=review(pod())).json()["response"]["patch"], "it must still be serving"
    assert [record for record in server.records() if record["level"] != "info"] == []


def padded(size):
    body = json.dumps(review(pod(annotations={"padding": ""})))
    return body.replace('"padding": ""', f'"padding": "{"x" * (size - len(body))}"').encode()


@pytest.mark.parametrize("route", ["/mutate", "/mutate-best-effort", "/mutate?timeout=10s"])
def test_a_review_gets_its_patch(client, route):
    reply = client.post(route, json=review(pod(), uid="abc")).json()
    assert (reply["apiVersion"], reply["kind"]) == ("admission.k8s.io/v1", "AdmissionReview")
    assert (reply["response"]["uid"], reply["response"]["patchType"]) == ("abc", "JSONPatch")
    assert list(env(answer_of(reply, pod()).pod)) == ["IDENTITY_TOKEN_FILE"]


def test_outcomes_are_counted_and_refusals_logged(server, client):
    asking = review(pod("web", annotations={"identity-webhook.io/identities": "gone"}), uid="refused-1")
    assert client.post("/mutate", json=asking).json()["response"]["allowed"] is False
    assert client.post("/mutate-best-effort", json=asking).json()["response"]["allowed"] is True
    for outcome in ("refused", "failed_open"):
        assert server.metric("admissions_total", outcome=outcome, reason="NotFound") == 1
    record = next(record for record in server.records() if record.get("uid") == "refused-1")
    assert (record["namespace"], record["pod"], record["reason"]) == ("shop", "web", "NotFound")


def test_health(server):
    assert [server.get(path).status_code for path in ("/healthz", "/readyz", "/metrics", "/")] == [200, 200, 200, 404]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not an AdmissionReview"),
        (b"{", "not an AdmissionReview"),
        (b"[]", "Expected `object`"),
        (b"\xff\xfe", "not an AdmissionReview"),
        (json.dumps(review(pod(), uid="UID")).encode().replace(b"UID", b"\xff"), "not an AdmissionReview"),
        (b'{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}', "missing required field `request`"),
        (json.dumps(review(pod()) | {"apiVersion": "v2"}).encode(), "apiVersion"),
        (json.dumps(review(pod(), uid=None)).encode(), "request.uid"),
        (
            json.dumps(review(pod(future="DEEP"))).encode().replace(b'"DEEP"', b"[" * 10**6 + b"]" * 10**6),
            "nested too deeply",
        ),
    ],
    ids=range(9),
)
def test_a_malformed_review_is_a_400_that_says_why(client, body, words):
    response = client.post("/mutate", content=body, headers=JSON)
    assert response.status_code == 400
    assert words in response.json()["response"]["status"]["message"]


@pytest.mark.parametrize("broken", [None, {}, {"spec": {"containers": [{"name": 1}]}}, {"spec": {"containers": None}}])
def test_an_unreadable_pod_is_refused_or_let_through_by_route(client, broken):
    strict, lenient = (client.post(route, json=review(broken)).json() for route in ("/mutate", "/mutate-best-effort"))
    assert answer_of(strict, {}).refusal.startswith("The pod cannot be read")
    assert "The pod cannot be read" in answer_of(lenient, {}).warnings[0]


@pytest.mark.parametrize(
    ("method", "path", "content_type", "status"),
    [
        ("POST", "/mutate", "text/plain", 415),
        ("POST", "/mutate", "application/json; charset=utf-8", 200),
        ("GET", "/mutate", "application/json", 405),
        ("POST", "/metrics", "application/json", 404),
    ],
)
def test_routes_methods_and_content_types(client, method, path, content_type, status):
    response = client.request(method, path, content=json.dumps(review(pod())), headers={"Content-Type": content_type})
    assert (response.status_code, response.json()["kind"]) == (status, "AdmissionReview")


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(("size", "status"), [(LIMIT, 200), (LIMIT + 1, 413)])
def test_the_limit_on_a_body(client, is_chunked, size, status):
    body = padded(size)
    assert client.post("/mutate", content=iter([body]) if is_chunked else body, headers=JSON).status_code == status


def test_a_connection_stays_open_until_the_client_asks_to_close_it(server, authority):
    connection = HTTPSConnection("127.0.0.1", server.port, context=ssl.create_default_context(cadata=authority.pem))
    with closing(connection):
        for uid, wish in enumerate(["keep-alive", "keep-alive", "close"]):
            connection.request("POST", "/mutate", json.dumps(review(pod(), uid=str(uid))), JSON | {"Connection": wish})
            response = connection.getresponse()
            assert (response.will_close, response.getheader("Content-Type")) == (wish == "close", "application/json")
            assert json.load(response)["response"]["uid"] == str(uid)


def test_too_large_a_body_is_refused_before_it_is_sent(server, authority, client):
    tls = ssl.create_default_context(cadata=authority.pem)
    with tls.wrap_socket(socket.create_connection(("127.0.0.1", server.port), 5), server_hostname="127.0.0.1") as raw:
        raw.sendall(
            b"POST /mutate HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: 99999999\r\n\r\n"
        )
        assert raw.recv(4096).startswith(b"HTTP/1.1 413")


def test_it_will_not_start_with_what_it_cannot_use(arguments, server, tmp_path):
    _, config, certificates = arguments
    ports = ["--host=127.0.0.1", f"--port={free_port()}", f"--metrics-port={free_port()}"]
    for more, words in [
        ([f"--config={tmp_path}/none.yaml"], "Cannot read"),
        ([config, f"--cert-dir={tmp_path}"], "tls.crt: No such file"),
        ([config, certificates, f"--port={server.port}"], "address already in use"),
        ([f"--kubeconfig={tmp_path}/none"], "There is no kubeconfig"),
    ]:
        result = cli("serve", *ports, *more)
        assert (result.returncode, words in result.stderr) == (1, True), result.stderr
