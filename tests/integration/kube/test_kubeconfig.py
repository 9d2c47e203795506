"""The real kubectl and our client read the same kubeconfig, and a server sees the same caller."""

import base64
import json
import os
import time
from pathlib import Path

import pytest
import yaml

from tests.harness.callers import Recorder, encode, save
from tests.harness.processes import run
from tests.harness.programs import program

NO_AUTHORITY = {"certificate-authority-data": None}
TOKEN = {"token": "a"}
AS_A = {"namespace": "default", "authorization": "Bearer a"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Recorder(tmp_path_factory.mktemp("recorder")) as recorder:
        yield recorder


@pytest.fixture
def plain_server(tmp_path):
    with Recorder(tmp_path, tls=False) as recorder:
        yield recorder


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "KUBECONFIG": "kube/config"}


@pytest.fixture
def compare(server, env, tmp_path):
    def compare(*args, **more):
        save(tmp_path / "kube/config", server.config(*args, **more))
        return server.compare(env)

    return compare


@pytest.fixture
def files(server, tmp_path):
    def stage(name, called=None):
        return server.config({"token": name}, {"server": f"{server.url}/{name}"}, {"namespace": name}, called or name)

    contents = {
        "staging": stage("staging"),
        "prod": stage("prod"),
        "namesake": stage("namesake", called="staging"),
        "unchosen": stage("unchosen") | {"current-context": ""},
        "choice": {"current-context": "prod"},
        "own-user": {"users": [{"name": "prod", "user": {"token": "own"}}]},
        "own-context": {"contexts": [{"name": "prod", "context": {"cluster": "staging", "user": "prod"}}]},
        "empty": "",
        "comment": "# nothing yet\n",
        "new": "apiVersion: v1\nkind: Config\nclusters: null\ncontexts: null\nusers: null\npreferences: {}\n",
        "broken": "users: [",
        "with:colon": stage("colon"),
        ".kube/config": stage("home"),
    }
    for name, content in contents.items():
        save(tmp_path / name, content)


def wholly(name):
    return {"prefix": f"/{name}", "namespace": name, "authorization": f"Bearer {name}"}


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("staging:prod", wholly("staging")),
        ("prod:staging:prod", wholly("prod")),
        ("staging:namesake", wholly("staging")),
        ("unchosen:prod", wholly("prod")),
        ("prod:unchosen", wholly("prod")),
        ("choice:staging:prod", wholly("prod")),
        ("own-user:prod", wholly("prod") | {"authorization": "Bearer own"}),
        ("own-context:prod:staging", wholly("prod") | {"prefix": "/staging", "namespace": "default"}),
        (":missing::prod:", wholly("prod")),
        ("empty:comment:new:/dev/null:prod:empty", wholly("prod")),
        pytest.param("clusters/missing:" * 300 + "prod", wholly("prod"), id="longer than any path"),
        ("", wholly("home")),
    ],
)
def test_files_are_merged(server, env, listed, expected):
    assert server.compare(env | {"KUBECONFIG": listed}) == expected


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("listed", "complaint"),
    [
        ("prod:broken", "broken, line"),
        ("prod:.kube", "Is a directory"),
        ("choice:staging", 'There is no context "prod"'),
        ("own-context:prod", 'There is no cluster "staging"'),
        ("unchosen", "Name one with --context"),
        ("empty", "Name one with --context"),
        ("missing", "There is no kubeconfig"),
    ],
)
def test_files_that_lead_nowhere_are_refused(server, env, listed, complaint):
    assert complaint in server.compare(env | {"KUBECONFIG": listed})


@pytest.mark.usefixtures("files")
def test_flags_come_first(server, env, tmp_path):
    env |= {"KUBECONFIG": "staging:prod"}
    assert server.compare(env, context="prod") == wholly("prod")
    assert server.compare(env, tmp_path / "with:colon") == wholly("colon")
    assert "There is no kubeconfig" in server.compare(env, tmp_path / "missing")
    assert 'Did you mean "prod"?' in server.compare(env, context="prd")


def test_impersonation(compare):
    extra = {"example.com/reason": ["audit", "50%"], "scopes": ["view"]}
    user = TOKEN | {"as": "zoë", "as-uid": "7", "as-groups": ["dev", "a, b"], "as-user-extra": extra}
    assert compare(user) == AS_A | {
        "impersonate-user": ["zoë".encode().decode("latin-1")],
        "impersonate-uid": ["7"],
        "impersonate-group": ["dev", "a, b"],
        "impersonate-extra-example.com/reason": ["audit", "50%"],
        "impersonate-extra-scopes": ["view"],
    }


def test_paths_are_relative_to_the_file_that_holds_them(server, env, tmp_path):
    server.authority.issue("alice").write(tmp_path / "users")
    save(tmp_path / "users/token", "a\n")
    save(tmp_path / "pki/ca.crt", server.authority.pem)
    user = {"client-certificate": "tls.crt", "client-key": "./tls.key", "tokenFile": "token"}
    config = server.config(user, {"certificate-authority": "../pki/ca.crt", "certificate-authority-data": ""})
    save(tmp_path / "users/config", {"users": config.pop("users")})
    save(tmp_path / "kube/config", config)
    assert server.compare(env | {"KUBECONFIG": "kube/config:users/config"}) == AS_A | {"certificate": "alice"}


def id_token(seconds):
    claims = json.dumps({"exp": int(time.time()) + seconds, "name": "???>>>~~~"}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


def oidc(server, token):
    config = {"id-token": token, "client-id": "kubectl", "idp-issuer-url": server.url}
    return {"auth-provider": {"name": "oidc", "config": config}}


def test_each_kind_of_login(server, compare, tmp_path):
    save(tmp_path / "kube/token", " from-file\r\n")
    token = id_token(120)
    for user, expected in [
        ({"tokenFile": "token", "token": "a"}, "Bearer from-file"),
        ({"tokenFile": "missing", "token": "a"}, "Bearer a"),
        ({"tokenFile": "token", "token": ""}, "Bearer from-file"),
        ({"username": "a", "password": "b"}, f"Basic {encode('a:b')}"),
        (oidc(server, token), f"Bearer {token}"),
    ]:
        assert compare(user)["authorization"] == expected


@pytest.mark.parametrize(
    ("user", "complaint"),
    [
        ({}, "no user with a token"),
        ({"tokenFile": "missing"}, "Cannot read the tokenFile"),
        ({"token": "a\nb"}, "line break"),
        ({"token": 12345}, "Expected `str`, got `int` - at `$.users[0].user.token`"),
        (TOKEN | {"username": "a", "password": "b"}, "both a token and a username"),
        (TOKEN | {"as-groups": ["dev"]}, "need a user to act as"),
        (TOKEN | {"as-uid": "7"}, "need a user to act as"),
        ({"client-certificate-data": "YQ=="}, "no client-key"),
        ({"client-certificate-data": "YQ==", "client-key-data": "YQ=="}, "not a matching pair"),
        ({"client-certificate": "missing", "client-key": "missing"}, "kube/missing"),
        ({"auth-provider": {"name": "azure"}}, "Use a login plugin"),
        ({"auth-provider": {"name": "gcp", "config": {"access-token": "a"}}}, "Use a login plugin"),
    ],
)
def test_an_unusable_user_is_refused(compare, user, complaint):
    assert complaint in compare(user)


def test_nobody_goes_on_as_anonymous(server, compare):
    assert 'There is no user "tset"' in compare(TOKEN, context={"user": "tset"})
    assert "no user with a token" in compare(TOKEN, context={"user": ""})
    assert "has expired" in compare(oidc(server, id_token(-1)))


def test_kubectl_renews_an_expired_id_token_and_keeps_the_next_refresh_token(server, plain_server, env, tmp_path):
    token, user = id_token(120), oidc(plain_server, id_token(-1))
    user["auth-provider"]["config"]["refresh-token"] = "first"
    server.pages["/version"] = {"gitVersion": "v1.34.0"}
    plain_server.pages = {
        "/.well-known/openid-configuration": {"token_endpoint": f"{plain_server.url}/token"},
        "/token": {"access_token": "unused", "id_token": token, "refresh_token": "second"},
    }
    path = save(tmp_path / "named", server.config(user) | {"current-context": ""})
    assert "has expired" in server.call(env | {"PATH": str(tmp_path)}, path, "test")
    with_kubectl = env | {"PATH": str(Path(program("kubectl")).parent)}
    assert server.call(with_kubectl, path, "test")["authorization"] == f"Bearer {token}"
    assert "refresh-token: second" in path.read_text()


def test_a_name_given_twice_in_one_file_is_refused(server, env, tmp_path):
    config = server.config(TOKEN)
    save(tmp_path / "kube/config", config | {"users": [*config["users"], {"name": "test", "user": {"token": "b"}}]})
    assert 'defines the user "test" twice' in server.compare(env)


def test_how_the_server_is_reached(server, compare):
    assert compare(TOKEN, {"server": f"{server.url}/k8s/c-1/"}) == AS_A | {"prefix": "/k8s/c-1"}
    assert compare(TOKEN, {"tls-server-name": "api.test"}) == AS_A | {"server name": "api.test"}
    assert compare(TOKEN, NO_AUTHORITY | {"insecure-skip-tls-verify": True}) == AS_A
    assert compare(TOKEN, {"certificate-authority-data": encode(server.serving.certificate_pem)}) == AS_A
    assert compare(TOKEN, {"tls-server-name": "", "proxy-url": "", "insecure-skip-tls-verify": False}) == AS_A


@pytest.mark.parametrize(
    ("cluster", "complaint"),
    [
        (NO_AUTHORITY, "CERTIFICATE_VERIFY_FAILED"),
        ({"tls-server-name": "other.test"}, "Hostname mismatch"),
        ({"insecure-skip-tls-verify": True}, "both insecure-skip-tls-verify and a certificate authority"),
        (NO_AUTHORITY | {"insecure-skip-tls-verify": "false"}, "Expected `bool`"),
        ({"certificate-authority": "config"}, "both certificate-authority and its -data"),
        ({"certificate-authority-data": "YQ=="}, "no readable PEM certificate"),
    ],
)
def test_a_server_that_cannot_be_trusted_is_refused(compare, cluster, complaint):
    assert complaint in compare(TOKEN, cluster)


def test_no_secret_is_sent_over_plain_http(plain_server, env, tmp_path):
    save(tmp_path / "kube/config", plain_server.config(TOKEN | {"as": "bob"}, NO_AUTHORITY))
    assert plain_server.compare(env) == {"namespace": "default", "impersonate-user": ["bob"]}


def test_proxy_url(server, plain_server, env, tmp_path):
    proxy = plain_server.url.replace("//", "//me:secret@")
    save(tmp_path / "kube/config", server.config(TOKEN, {"proxy-url": proxy}))
    env |= {"NO_PROXY": "*"}
    run([program("kubectl"), "get", "--raw=/version"], check=False, env=env)
    theirs, plain_server.calls = plain_server.calls[-1], []
    assert "secret" not in server.call(env)
    assert plain_server.calls == [theirs]
    assert theirs == {"tunnel": server.url.removeprefix("https://"), "login": f"Basic {encode('me:secret')}"}


def test_a_socks_proxy_is_refused(server, plain_server, env, tmp_path):
    save(tmp_path / "kube/config", server.config(TOKEN, {"proxy-url": plain_server.url.replace("http", "socks5")}))
    assert '"socks5" proxy is not supported' in server.call(env)


def test_loopback_needs_no_proxy_and_netrc_is_not_ours(server, plain_server, env, tmp_path):
    save(tmp_path / "kube/config", server.config(TOKEN))
    save(tmp_path / ".netrc", "default login me password secret\n")
    assert server.compare(env) == AS_A
    assert server.compare(env | {"HTTPS_PROXY": plain_server.url}) == AS_A


RESAVED = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "two documents": lambda text: f"---\n# für später\n{text}---\ncurrent-context: other\n".encode(),
    "repeated key": lambda text: f"current-context: other\n{text}".encode(),
    "repeated key and no kind": lambda text: f"current-context: other\n{text}".replace("kind: Config\n", "").encode(),
    "null and unknown": lambda text: text.replace("token: a", "token: a\n    exec: null\n    unknown: 1").encode(),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_files_as_people_save_them(server, env, tmp_path, resave):
    (tmp_path / "saved").write_bytes(resave(yaml.safe_dump(server.config(TOKEN))))
    assert server.compare(env, tmp_path / "saved") == AS_A


@pytest.mark.parametrize(
    ("content", "namespace"),
    [
        (None, "own"),
        ("", "own"),
        ({"current-context": "a", "contexts": [{"name": "a", "context": {"namespace": "shop"}}]}, "shop"),
    ],
)
def test_a_pod_without_a_cluster_uses_its_own(server, env, tmp_path, monkeypatch, content, namespace):
    """Without kubectl, which reads a pod's credentials only from their fixed path."""
    monkeypatch.setattr("webhook.kube.credentials.SERVICE_ACCOUNT", tmp_path)
    for name, text in {"token": "pod", "ca.crt": server.authority.pem, "namespace": "own"}.items():
        save(tmp_path / name, text)
    if content is not None:
        save(tmp_path / "kube/config", content)
    env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": server.url.rpartition(":")[2]}
    assert server.call(env) == {"namespace": namespace, "authorization": "Bearer pod"}
    assert "There is no" in server.call(env, context="prod")
