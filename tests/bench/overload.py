"""Bursts of the largest bodies and of new connections, each on a fresh server."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import yaml

from tests.bench import pods
from tests.bench.configuration import THREE_CHANGES, three_resources
from tests.bench.machine import peak_mib
from tests.bench.report import Figure
from tests.bench.reviews import HEADERS, Connection, review
from tests.bench.servers import Ours
from tests.harness.programs import PROJECT

_LARGEST_BODY = 7 * 2**20


def measure(settings):
    yield from _burst(settings, "32 bodies of 7 MiB", [_largest_review()] * 32)
    reviews = [review(pods.pod(pods.MEDIUM, number), THREE_CHANGES) for number in range(500)]
    yield from _burst(settings, "500 new connections", reviews)


def _burst(settings, name, reviews):
    together = threading.Barrier(len(reviews), timeout=60)
    with Ours.from_files(settings.directory, three_resources()) as server:
        with ThreadPoolExecutor(len(reviews)) as pool:
            attempts = [pool.submit(_send, server.port, each.body, together) for each in reviews]
        peak = peak_mib(server)
    failures = [attempt.exception() for attempt in attempts if attempt.exception()]
    yield Figure(f"{name}: failures", len(failures), "", 0)
    yield Figure(f"{name}: peak memory", peak, "MiB", _chart_limit_mib())
    assert not failures, {repr(failure) for failure in failures}
    replies, seconds = zip(*(attempt.result() for attempt in attempts), strict=True)
    for each, reply in zip(reviews, replies, strict=True):
        each.verify(reply)
    yield Figure(f"{name}: slowest reply", max(seconds), "s")


def _send(port, body, together):
    """Holds back the last byte until all the others have got as far, so that the server has every body at once."""
    with closing(Connection(port)) as connection:
        together.wait()
        started = time.monotonic()
        try:
            connection.request("POST", "/mutate", memoryview(body)[:-1], HEADERS | {"Content-Length": str(len(body))})
        finally:
            together.wait()
        connection.send(body[-1:])
        return connection.reply(), time.monotonic() - started


def _largest_review():
    """Nearly all of it is variables and their managedFields. Spaces make up the last few per cent."""
    almost = review(pods.pod(pods.LARGE._replace(variables=4500), 0), THREE_CHANGES)
    assert 0.95 * _LARGEST_BODY < len(almost.body) <= _LARGEST_BODY, len(almost.body)
    return almost._replace(body=almost.body.ljust(_LARGEST_BODY))


def _chart_limit_mib():
    values = yaml.safe_load((PROJECT / "manifests/chart/values.yaml").read_text())
    return int(values["resources"]["limits"]["memory"].removesuffix("Mi"))
