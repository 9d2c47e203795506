"""From starting the command until `serve` is ready, or `inject` has finished; medians."""

import json
import statistics
import time

from tests.bench import pods
from tests.bench.cluster import installed
from tests.bench.configuration import THREE_CHANGES, three_resources
from tests.bench.report import Figure, number
from tests.bench.servers import Ours, write_documents
from tests.harness import objects
from tests.harness.webhook import cli


def measure(settings):
    runs, directory = range(settings.pick(full=7, quick=2)), settings.directory
    config = write_documents(directory / "three.yaml", three_resources())
    pod = write_documents(directory / "pod.yaml", [pods.pod(pods.MEDIUM, 0)])
    inject = ["inject", f"--filename={pod}", f"--config={config}", "--output=json"]
    yield _median("inject, from files", [_time_inject(inject) for _ in runs])
    yield Figure("modules of the Kubernetes client that it imports", _client_imports(inject), "", 0)
    yield _median("serve, from files", [_time_serve(directory, config) for _ in runs])
    with installed(directory) as installation:
        yield _median("serve, on an empty cluster", [_time_restart(installation) for _ in runs])


def _median(name, seconds):
    return Figure(name, statistics.median(seconds), "s", note=f"{number(min(seconds))} to {number(max(seconds))}")


def _time_inject(arguments):
    started = time.perf_counter()
    result = cli(*arguments, check=True, forked=False)
    seconds = time.perf_counter() - started
    assert THREE_CHANGES.env.items() <= objects.env(json.loads(result.stdout)).items()
    return seconds


def _client_imports(arguments):
    profile = cli(*arguments, check=True, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    packages = [line.rpartition("|")[2].strip().partition(".")[0] for line in profile.splitlines()]
    assert "webhook" in packages, profile
    return packages.count("kubernetes")


def _time_serve(directory, config):
    with Ours(directory, f"--config={config}") as server:
        return server.seconds_to_ready()


def _time_restart(installation):
    installation.restart()
    return installation.webhook.seconds_to_ready()
