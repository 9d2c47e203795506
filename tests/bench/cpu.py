"""Server CPU per request, over TLS with 32 connections; medians of interleaved rounds."""

from contextlib import ExitStack
from functools import partial

from tests.bench import configuration, pods
from tests.bench.cluster import installed
from tests.bench.configuration import THREE_CHANGES, annotated_account, aws_change, opted_in
from tests.bench.pods import MEDIUM, SHAPES
from tests.bench.report import Figure, number
from tests.bench.reviews import review
from tests.bench.servers import Floor, Ours, Peer
from tests.bench.wrk import Load

APPLICATIONS = 64  # more than the connections, so no two requests in flight are alike
ACCOUNTS = 3000  # more than the largest of the webhook's LRU caches holds

THREE, THOUSAND = "11 KB, bundle + certificate + AWS", "the same among 1,000 resources"
CONTAINERS, VARIABLES = "the same with 10 x the containers", "the same with 10 x the variables"
MISSES = f"11 KB, {ACCOUNTS:,} ServiceAccounts in turn"

# Each as: what is measured, what it is divided by, and the most that the ratio may be.
RATIOS = [
    ("2 KB, ours", "2 KB, peer", 1.0),
    ("11 KB, ours", "11 KB, peer", 0.33),
    ("115 KB, ours", "115 KB, peer", 0.2),
    ("2 KB, ours", "2 KB, floor", 2.5),
    ("11 KB, ours", "11 KB, floor", 3.5),
    ("115 KB, ours", "115 KB, floor", 6),
    (THREE, "11 KB, peer", 0.5),
    (THOUSAND, THREE, 1.3),
    (CONTAINERS, THREE, 10),
    (VARIABLES, THREE, 10),
    (MISSES, "11 KB, ours", None),
    (MISSES, "11 KB, peer", None),
]


def measure(settings):
    with ExitStack() as stack:
        loads = _aws_loads(settings, stack) | _resource_loads(settings, stack)
        for _ in range(settings.pick(full=9, quick=3)):
            for load in loads.values():
                load.run_round(settings.pick(full=1, quick=0.5))
    for name, load in loads.items():
        spread = f"{number(min(load.rounds))} to {number(max(load.rounds))}"
        yield Figure(name, load.median, "µs", note=f"{spread}; reviews of {load.review_bytes / 1000:.1f} KB")
    for name, base, at_most in RATIOS:
        if base in loads:
            yield Figure(f"{name} / {base}", loads[name].ratio_to(loads[base]), "x", at_most)


def _aws_loads(settings, stack):
    """Ours and the peer read the same ServiceAccount from the same API server."""
    installation = stack.enter_context(installed(settings.directory))
    installation.api.create(opted_in("shop"))
    installation.api.create(annotated_account())
    reviews = {size: _reviews(shape, aws_change()) for size, shape in SHAPES.items()}
    servers = {"floor": stack.enter_context(Floor(settings.directory)), "ours": installation.webhook}
    if settings.peer:
        servers["peer"] = stack.enter_context(Peer(settings.peer, installation.control_plane, reviews["2 KB"][0]))
    return {
        f"{size}, {name}": Load(settings.directory, server, reviews[size])
        for size in SHAPES
        for name, server in servers.items()
    }


def _resource_loads(settings, stack):
    """Each configuration needs a server of its own, so these read files."""

    def serving(documents):
        return stack.enter_context(Ours.from_files(settings.directory, documents))

    load, three = partial(Load, settings.directory), configuration.three_resources()
    server, reviews = serving(three), _reviews(MEDIUM, THREE_CHANGES)
    accounts = [f"app-{index}" for index in range(ACCOUNTS)]
    return {
        THREE: load(server, reviews),
        THOUSAND: load(serving(three + configuration.bystanders(997)), reviews),
        CONTAINERS: load(server, _reviews(MEDIUM._replace(containers=MEDIUM.containers * 10), THREE_CHANGES)),
        VARIABLES: load(server, _reviews(MEDIUM._replace(variables=MEDIUM.variables * 10), THREE_CHANGES)),
        MISSES: load(
            serving([opted_in("shop"), *map(annotated_account, accounts)]),
            [review(pods.pod(MEDIUM, index, account=name), aws_change(name)) for index, name in enumerate(accounts)],
        ),
    }


def _reviews(shape, change):
    return [review(pods.pod(shape, index), change) for index in range(APPLICATIONS)]
