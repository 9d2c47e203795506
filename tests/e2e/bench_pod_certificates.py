"""The race for a new pod's PodCertificate: make e2e ARGS="-o python_files=bench_pod_certificates.py"

kubelet asks for the certificate and tries the mount, and neither waits for the other. All times are from its own log.
"""

import os
import statistics
from datetime import datetime

import pytest

from tests.harness import objects

PODS = 20
MOMENTS = {
    "seen": '"SyncLoop ADD"',
    "asked": "PodCertificateRequest created",
    "answered": "PodCertificateRequest issued",
    "tried": 'MountVolume started for volume \\"identity-webhook-',
    "failed": "Error preparing data for projected volume identity-webhook-",
    "mounted": 'MountVolume.SetUp succeeded for volume \\"identity-webhook-',
}
SPANS = ("seen", "tried"), ("seen", "asked"), ("asked", "tried"), ("asked", "answered"), ("tried", "mounted")


@pytest.mark.timeout(900)
@pytest.mark.chart("issuer.enabled=true")
def test_first_mount(release, report):
    release.node.restart_kubelet(
        "--vmodule=kubelet=2,podcertificatemanager=4,reconciler_common=4,operation_generator=4"
    )
    release.wait_until_healthy()
    issued = {"issued": {"delivery": "PodCertificate"}}
    release.apply(objects.resource("ClusterIdentity", "workload", podSelector={}, certificate=issued))

    for at_once in (1, 10):
        namespace, names = release.namespace(), [f"pod-{number:02}" for number in range(PODS)]
        for first in range(0, PODS, at_once):
            run_together(release, namespace, names[first : first + at_once])
        log = (release.node.directory / "kubelet.log").read_text().splitlines()
        pods = [moments_of(f"{namespace}/{name}", log) for name in names]
        failed, too_early = sum("failed" in pod for pod in pods), sum(pod["tried"] < pod["asked"] for pod in pods)
        report(f"{at_once} at a time, load {os.getloadavg()[0]:.1f}: {failed} of {PODS} pods met a FailedMount")
        report(f"  {too_early} were tried before their request existed")
        for start, end in SPANS:
            spans = [1000 * (pod[end] - pod[start]).total_seconds() for pod in pods]
            report(f"  {start} to {end}: {statistics.median(spans):.0f} ms, from {min(spans):.0f} to {max(spans):.0f}")


def run_together(release, namespace, names):
    containers = [release.container()]
    for name in names:
        release.api.create(objects.pod(name, namespace, containers=containers, terminationGracePeriodSeconds=0))
    for name in names:
        release.node.ready_pod(name, namespace)
    for name in names:
        release.api.delete("Pod", name, namespace)


def moments_of(pod, log):
    """Up to its mount: kubelet also fails to refresh the volume of a pod that was just deleted."""
    as_key = '"Namespace":"{}","PodName":"{}"'.format(*pod.split("/"))
    moments = {}
    for line in (line for line in log if pod in line or as_key in line):
        for moment in (moment for moment, text in MOMENTS.items() if text in line):
            moments.setdefault(moment, datetime.strptime(line[1:21] + "Z", "%m%d %H:%M:%S.%f%z"))
        if "mounted" in moments:
            break
    return moments
