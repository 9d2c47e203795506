"""The API server's Date as a second opinion."""

import asyncio
from unittest.mock import Mock

import pytest

from tests.harness.kubeconfig import write_kubeconfig
from tests.harness.stand_in import StandIn
from tests.harness.threaded_server import Handler
from webhook.kube.client import connect
from webhook.runtime.clock import CheckedClock, Clock, ClockSkew

NOW, DAY = 1_800_000_000, 86400


class Machine(Clock):
    elapsed = skew = 0

    def time(self):
        return NOW + self.elapsed + self.skew

    def monotonic(self):
        return self.elapsed


@pytest.fixture
def machine():
    return Machine()


@pytest.fixture
def clock(machine):
    clock = CheckedClock(machine, Mock())
    clock.heard(NOW, asked_at=0)
    return clock


@pytest.mark.parametrize("skew", [100 * DAY, -100 * DAY, 16 * 60])
def test_a_jump_after_the_last_answer_shows_at_once(machine, clock, skew):
    machine.skew = skew

    with pytest.raises(ClockSkew):
        clock.readings().agreed()
    assert clock.time() == pytest.approx(min(NOW, NOW + skew), abs=1)


@pytest.mark.parametrize(("skew", "expected"), [(0, NOW), (0.5, NOW + 0.5), (25, NOW + 1), (-25, NOW + 1)])
def test_what_pods_are_held_against_is_dated_by_the_api_server(machine, clock, skew, expected):
    machine.skew = skew

    assert clock.api_server_now().timestamp() == expected


def test_an_api_server_that_is_ahead_ends_nothing_either(clock):
    clock.heard(NOW + 100 * DAY, asked_at=0)

    assert (clock.time(), clock.api_server_now().timestamp(), clock.readings().is_tolerable) == (NOW, NOW, False)


@pytest.mark.parametrize("written_after", [0, 3600])
def test_an_answer_that_was_long_on_its_way_is_no_skew(machine, clock, written_after):
    machine.elapsed = 3600

    clock.heard(NOW + written_after, asked_at=0)

    assert clock.readings() == (NOW + 3600, NOW + 3600)


@pytest.mark.parametrize(
    "date",
    ["", "soon", "Fri, 31 Dec 9999 23:59:59 GMT", "Mon, 01 Jan 99999 00:00:00 GMT", f"1 Jan {10**30} 00:00:00 GMT"],
)
def test_a_date_that_cannot_be_is_passed_over(tmp_path, monkeypatch, machine, date):
    monkeypatch.setattr(Handler, "date_time_string", lambda _: date)

    async def read(kubeconfig):
        async with connect(kubeconfig) as client:
            clock = CheckedClock(machine, client)
            return await client.get("/version", dict), clock.readings()

    with StandIn(tmp_path, lambda _: (200, {})) as server:
        kubeconfig = write_kubeconfig(tmp_path / "config", server.url, server.authority.pem, "token")
        assert asyncio.run(read(kubeconfig)) == ({}, (NOW, NOW))
