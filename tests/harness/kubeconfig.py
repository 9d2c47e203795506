"""Writing and reading self-contained kubeconfig files."""

import base64
import json
import ssl
import tempfile
from pathlib import Path

import httpx
import yaml

from tests.harness.certificates import KeyPair


def write_kubeconfig(
    path: Path, server: str, ca_pem: str, credential: KeyPair | str, namespace: str = "default"
) -> Path:
    """`credential` is a client certificate or a bearer token."""
    if isinstance(credential, str):
        user = {"token": credential}
    else:
        user = {
            "client-certificate-data": _encode(credential.certificate_pem),
            "client-key-data": _encode(credential.key_pem),
        }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority-data": _encode(ca_pem)}}],
        "users": [{"name": "test", "user": user}],
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config, indent=2))
    return path


def http_client(path: Path) -> httpx.Client:
    """A client for a file from `write_kubeconfig`. It ignores the environment's proxies and CAs."""
    config = yaml.safe_load(path.read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    # Not create_default_context: from Python 3.13 that refuses a cluster CA without key identifiers.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    headers = {}
    if "token" in user:
        headers["Authorization"] = f"Bearer {user['token']}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(base64.b64decode(user["client-certificate-data"]) + base64.b64decode(user["client-key-data"]))
            tls.load_cert_chain(file.name)
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=64)
    return httpx.Client(
        base_url=cluster["server"], verify=tls, headers=headers, limits=limits, timeout=70, trust_env=False
    )


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
