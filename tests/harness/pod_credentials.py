"""The real command, logged in as it is in a pod, but with the credentials in a directory that a test may write."""

import sys

from tests.harness.installation import HOME

_MAIN = """
import os, pathlib
from webhook.cli import main
from webhook.kube import credentials
credentials.SERVICE_ACCOUNT = pathlib.Path(os.environ["CREDENTIALS"])
main()
"""


def as_in_a_pod(control_plane, token, directory):
    """The `command` and `env` for a Webhook."""
    for name, content in {"token": token, "ca.crt": control_plane.authority.pem, "namespace": HOME}.items():
        (directory / name).write_text(content)
    address = {"KUBERNETES_SERVICE_HOST": control_plane.address, "KUBERNETES_SERVICE_PORT": str(control_plane.port)}
    return {"command": (sys.executable, "-c", _MAIN), "env": address | {"CREDENTIALS": str(directory)}}
