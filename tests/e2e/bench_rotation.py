"""How long a rotated CA takes to reach a running pod: make e2e ARGS="-o python_files=bench_rotation.py"

kubelet revisits each pod every 60 to 90 s, so the delay depends on where in that cycle the change falls. Each round
has a pod and a bundle of its own, and the rounds are spread evenly over one cycle.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e.release import FAST_ROTATION, PATIENCE, trust
from tests.harness.certificates import Authority

ROUNDS = 15
CYCLE_SECONDS = 75


@pytest.mark.timeout(1200)
def test_rotation_delay(release, report):
    medians = []
    for label, values in (("without fast rotation", ()), ("with fast rotation", (FAST_ROTATION,))):
        release.ensure(*values)
        delays = measure(release)
        release.clear()
        medians.append(statistics.median(delays))
        report(f"{label}: median {medians[-1]:.2f} s, from {min(delays):.2f} to {max(delays):.2f} s in {ROUNDS} rounds")
    report(f"ratio of the medians: {medians[0] / medians[1]:.0f}")


def measure(release):
    with ThreadPoolExecutor(ROUNDS) as pool:
        pods = list(pool.map(start_pod, [release] * ROUNDS))
        pauses = [CYCLE_SECONDS * (index + 0.5) / ROUNDS for index in range(ROUNDS)]
        return list(pool.map(rotate, [release] * ROUNDS, pods, pauses))


def start_pod(release):
    namespace = release.namespace()
    release.apply(trust("corp", namespace, Authority("old")))
    return release.run("app", namespace)


def rotate(release, pod, pause):
    """Seconds from the write of the CABundle to the change of the file."""
    new = Authority("new")
    # The directory that is mounted in the container. Reading it from here adds no `exec` to the figure.
    (file,) = Path("/var/lib/kubelet/pods", pod["metadata"]["uid"]).glob("volumes/*configmap/*/ca.crt")
    time.sleep(pause)
    started = time.monotonic()
    release.api.apply(trust("corp", pod["metadata"]["namespace"], new))
    while file.read_text() != new.pem:
        assert time.monotonic() - started < PATIENCE
        time.sleep(0.02)
    delay = time.monotonic() - started
    assert release.trusted_by(pod) == new.pem
    return delay
