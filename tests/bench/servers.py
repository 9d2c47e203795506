"""The servers that are measured, each on the server's core. All are context managers with a `port`."""

import os
import socket
import sys
import tempfile
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import yaml

from tests.bench.machine import ON_SERVER_CORE
from tests.bench.reviews import Connection
from tests.harness.certificates import Authority
from tests.harness.installation import HOME, NAME
from tests.harness.processes import Process, free_port
from tests.harness.programs import PROJECT
from tests.harness.webhook import COMMAND, Webhook

AUTHORITY = Authority("benchmark")  # of the other servers


class Ours(Webhook):
    def __init__(self, directory, *args, command=None, **options):
        self._started = time.time()
        command = (*ON_SERVER_CORE, *(command or [COMMAND]))
        super().__init__(directory, "--cloud-annotations=aws", *args, command=command, **options)

    @classmethod
    def from_files(cls, directory, documents):
        return cls(directory, f"--config={write_documents(directory / 'config.yaml', documents)}")

    def seconds_to_ready(self):
        """From its log, which is more exact than polling."""
        ready = next(record for record in self.records() if record["message"] == "ready")
        return datetime.fromisoformat(ready["time"]).timestamp() - self._started


class Floor(Process):
    """With a `patch`, it is the constant server: it gives every pod that patch."""

    def __init__(self, directory, patch=None):
        self.port = free_port()
        command = [*ON_SERVER_CORE, sys.executable, "-m", "tests.bench.floor", self.port, *_key_pair(directory)]
        super().__init__([*command, *filter(None, [patch])], directory / "floor.log", cwd=PROJECT)
        _wait_or_kill(self, lambda: _listens(self.port))


class Peer(Process):
    """The EKS pod identity webhook, with its default logging. It is ready once it patches the `probe` review."""

    def __init__(self, program, control_plane, probe):
        self.port = free_port()
        certificate, key = _key_pair(control_plane.directory)
        flags = [
            f"--port={self.port}",
            f"--metrics-port={free_port()}",
            f"--tls-cert={certificate}",
            f"--tls-key={key}",
        ]
        cluster = ["--in-cluster=false", f"--kubeconfig={control_plane.kubeconfig}"]
        command = [*ON_SERVER_CORE, program.absolute(), *flags, *cluster]
        super().__init__(command, control_plane.directory / "peer.log", env={"PATH": os.environ["PATH"]})
        _wait_or_kill(self, lambda: _listens(self.port) and self._patches(probe))

    def _patches(self, probe):
        with closing(Connection(self.port)) as connection:
            return b'"patch"' in connection.ask(probe.body)


def write_documents(path, documents):
    path.write_text(yaml.dump_all(documents, Dumper=yaml.CSafeDumper))
    return path


def _key_pair(directory):
    pair = AUTHORITY.issue("localhost", hosts=["127.0.0.1", f"{NAME}.{HOME}.svc"])
    return pair.write(Path(tempfile.mkdtemp(dir=directory)))


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _wait_or_kill(process, ready):
    try:
        process.wait_until(ready)
    except BaseException:
        process.kill()
        raise
