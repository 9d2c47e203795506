"""Finds the API server and how to log in to it. The only importer of `kubernetes`, which is slow to load."""

import logging
import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from webhook.resources.text import InputError

# It logs a missing kubeconfig and a failed login plugin on its own, and we report what follows from them.
logging.getLogger("kubernetes").addHandler(logging.NullHandler())


@dataclass
class Credentials:
    configuration: Any
    tls: ssl.SSLContext
    namespace: str  # the context's, or the pod's
    in_cluster: bool

    async def headers(self) -> dict[str, str]:
        """In a cluster, this reads the token again once it is a minute old."""
        token = await self.configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token.strip()} if token else {}


async def load_credentials(kubeconfig: Path | None, context: str | None) -> Credentials:
    # Here, so that commands which read only files never pay for it.
    from kubernetes.aio import client, config

    location = _find_kubeconfig(kubeconfig)
    configuration = client.Configuration()
    try:
        if location is None:
            config.load_incluster_config(configuration)
            namespace = Path(configuration.ssl_ca_cert).with_name("namespace").read_text().strip()
        else:
            loader = await config.load_kube_config(location, context, configuration, persist_config=False)
            namespace = loader.current_context["context"].get("namespace") or "default"
        return Credentials(configuration, _tls(configuration), namespace, in_cluster=location is None)
    except Exception as error:  # the loader lets through whatever a malformed file provokes
        # A YAML error goes on to quote the line, which may hold a token.
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot use {location or 'the in-cluster credentials'}: {cause}") from error


def _find_kubeconfig(flag: Path | None) -> str | None:
    """Looks where kubectl does: the flag, KUBECONFIG, the home directory, and then the pod, which is None."""
    location = str(flag or os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
    if any(Path(path).is_file() for path in location.split(os.pathsep)):
        return location
    if flag or "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise InputError(f"There is no kubeconfig at {location}." + ("" if flag else " Name one with --kubeconfig."))
    return None


def _tls(configuration: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13 demands key identifiers, which older cluster CAs lack. Chain and host are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
