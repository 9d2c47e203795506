"""A throwaway cluster that someone else started, such as kind, in place of the test node."""

import base64
import json
import os
from pathlib import Path
from typing import Self

from tests.harness.api import Api, ApiError
from tests.harness.cluster import Cluster
from tests.harness.control_plane import Administrator
from tests.harness.installation import HOME, NAME
from tests.harness.processes import run
from tests.harness.programs import program


class UnusableCluster(Exception):
    """Raised before anything in it has been changed."""


class ExistingCluster(Cluster):
    """A context manager. The webhook's image has Python and a shell, so the tests' own pods run it too."""

    def __init__(self, directory: Path, kubeconfig: str, context: str, image: str) -> None:
        super().__init__(_Context(directory, kubeconfig, context))
        self.webhook_image = self.python_image = image
        try:
            definitions = [each["spec"]["group"] for each in self.api.list("CustomResourceDefinition")]
            is_in_use = f"{NAME}.io" in definitions or self.api.find("Namespace", HOME)
        except ApiError as error:
            raise UnusableCluster(f'The cluster of context "{context}" cannot be read: {error.message}') from error
        if is_in_use:
            raise UnusableCluster(
                f'The cluster of context "{context}" has the namespace or the CRDs of {NAME}, '
                "and these tests would delete them. Nothing was changed. Use a new cluster."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.api.close()


class _Context(Administrator):
    """Works from a copy of that one context, so that no client can reach any other."""

    def __init__(self, directory: Path, kubeconfig: str, context: str) -> None:
        view = [program("kubectl"), "config", "view", "--minify", "--flatten", "--output=json"]
        env = {"PATH": os.environ["PATH"], "HOME": str(directory)}
        result = run([*view, f"--kubeconfig={kubeconfig}", f"--context={context}"], check=False, env=env)
        if result.returncode:
            raise UnusableCluster(f'Cannot read the context "{context}" in {kubeconfig}: {result.stderr.strip()}')
        config = json.loads(result.stdout)
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"] if config["users"] else {}
        if "certificate-authority-data" not in cluster or not user.keys() & {"token", "client-key-data"}:
            raise UnusableCluster(f'The context "{context}" needs a CA, and a client certificate or a token.')
        self.directory, self.url = directory, cluster["server"]
        self.kubeconfig, self.ca_file = directory / "kubeconfig", directory / "ca.crt"
        self.ca_file.write_bytes(base64.b64decode(cluster["certificate-authority-data"]))
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(result.stdout)
        self.api = Api.from_kubeconfig(self.kubeconfig)
