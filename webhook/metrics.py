"""Every metric. Label values come from small fixed sets, but for a few series for each resource or namespace."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from webhook import __version__

disable_created_metrics()  # type: ignore[no-untyped-call]

Samples = Iterable[tuple[Sequence[str], float]]


class ComputedGauge:
    """A gauge whose series are worked out at each scrape, so that they go when their subjects do."""

    def __init__(self, name: str, documentation: str, labels: Sequence[str] = ()) -> None:
        self._name, self._documentation, self._labels = name, documentation, labels
        self.samples: Callable[[], Samples] = tuple
        REGISTRY.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._documentation, labels=self._labels)
        for labels, value in self.samples():
            family.add_metric(labels, value)
        yield family


class Tally:
    """A counter for the path of every pod. Only the event loop adds to `counts`, so it needs no lock."""

    def __init__(self, name: str, documentation: str, labels: Sequence[str]) -> None:
        self._name, self._documentation, self._labels = name, documentation, labels
        self.counts = defaultdict[tuple[str, ...], int](int)  # by the labels' values
        REGISTRY.register(self)

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily(self._name, self._documentation, labels=self._labels)
        for labels, value in self.counts.items():
            family.add_metric(labels, value)
        yield family


ADMISSIONS = Tally("identity_webhook_admissions_total", "Admission requests.", ["outcome", "reason"])
ADMISSION_DURATION = Histogram(
    "identity_webhook_admission_duration_seconds",
    "Time from a request's headers to its reply.",
    buckets=(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
)
INJECTIONS = Tally("identity_webhook_injections_total", "Patched pods that got this type.", ["type"])
LIVE_READS = Counter("identity_webhook_live_reads_total", "API reads for objects that the caches lacked.")
CALLERS_REFUSED = Counter("identity_webhook_callers_refused_total", "Requests that came from a tenant's pod.")
CALLER_LOOKUPS = Counter("identity_webhook_caller_lookups_total", "Searches for a caller's pod.", ["outcome"])
EVENTS = Counter("identity_webhook_events_total", "Events about refusals and warnings.", ["outcome"])

ISSUED = Counter("identity_webhook_issuer_certificates_total", "Workload certificates issued.", ["delivery"])
RESTARTS = Counter("identity_webhook_restarts_total", "Automatic restarts of workloads.", ["outcome"])
CONNECTIONS_DROPPED = Counter("identity_webhook_connections_dropped_total", "Closed to keep within the budget.")
UNREADABLE_OBJECTS = Counter("identity_webhook_unreadable_objects_total", "Stored objects that a cache passed over.")
CONTROLLER_ERRORS = Counter("identity_webhook_controller_errors_total", "Reconciles that failed.", ["controller"])

CACHE_AGE = Gauge("identity_webhook_cache_age_seconds", "Time since the API server last confirmed a cache.", ["cache"])
CONTROLLER_LAG = Gauge("identity_webhook_controller_lag_seconds", "Age of the oldest unfinished work.", ["controller"])
CONTROLLER_FAILING = Gauge(
    "identity_webhook_controller_failing_objects", "Objects whose reconcile fails again and again.", ["controller"]
)
LEADER = Gauge("identity_webhook_leader", "Whether this replica runs the controllers.")

CLOCK_SKEW = ComputedGauge(
    "identity_webhook_clock_skew_seconds", "How far this replica's clock is ahead of the API server's. 0 within 30 s."
)
RESOURCES_NOT_READY = ComputedGauge("identity_webhook_resources_not_ready", "Objects with Ready=False.", ["kind"])
NAMESPACES_OVER_LIMIT = ComputedGauge(
    "identity_webhook_namespaces_over_limit", "Namespaces whose resources are not all kept, so their pods are refused."
)
_RESOURCE = "kind", "resource_namespace", "name"
BUNDLE_EXPIRY = ComputedGauge(
    "identity_webhook_bundle_expiry_timestamp_seconds",
    "Earliest expiry among the certificates in a merged bundle's sources.",
    _RESOURCE,
)
REMOTE_SOURCES_FAILING = ComputedGauge(
    "identity_webhook_remote_sources_failing", "A ClusterCABundle's remote sources whose last fetch failed.", ["name"]
)
RESTART_WORKLOADS = ComputedGauge(
    "identity_webhook_restart_workloads",
    "Workloads that are due for an automatic restart, or whose restart has failed.",
    ["resource_namespace", "state"],
)
IDENTITY_EXPIRY = ComputedGauge(
    "identity_webhook_identity_expiry_timestamp_seconds",
    "Expiry of the certificate in an identity's Secret.",
    _RESOURCE,
)
IDENTITY_LIFETIME = ComputedGauge(
    "identity_webhook_identity_lifetime_seconds", "The whole life of that certificate.", _RESOURCE
)
FAILING_NAMESPACES = ComputedGauge(
    "identity_webhook_failing_namespaces", "Namespaces that refuse what we write for a resource.", _RESOURCE
)
PODS_OUTDATED = ComputedGauge(
    "identity_webhook_pods_outdated", "Running pods that started with other contents of a resource.", _RESOURCE
)
PODS_MISSED = ComputedGauge(
    "identity_webhook_pods_missed", "Running pods that got nothing, though a resource applies.", ["resource_namespace"]
)
PODS_FOLLOWED = ComputedGauge("identity_webhook_pods_followed", "Whether the leader knows the running pods.")
ISSUER_READY = ComputedGauge("identity_webhook_issuer_ready", "Whether the issuer's CA is sound and published.")
ISSUER_EXPIRY = ComputedGauge("identity_webhook_issuer_expiry_timestamp_seconds", "Expiry of the CA that signs.")
ISSUER_LIFETIME = ComputedGauge("identity_webhook_issuer_lifetime_seconds", "The whole life of the CA that signs.")
UPSTREAM_FAILING = ComputedGauge(
    "identity_webhook_issuer_upstream_failing", "Why the upstream gives this replica no fit intermediate.", ["cause"]
)
ISSUER_AWAITED = ComputedGauge(
    "identity_webhook_issuer_awaited_pods", "Running pods that a change of signer waits for.", ["resource_namespace"]
)
ISSUER_OVERDUE = ComputedGauge(
    "identity_webhook_issuer_overdue_certificates",
    "Issued Secrets that are past half their life, and not renewed.",
    ["resource_namespace"],
)
ISSUER_EXPIRING_PODS = ComputedGauge(
    "identity_webhook_issuer_expiring_pods",
    "Running pods whose certificate is in its last tenth, has expired, or is from a CA that peers no longer trust.",
    ["resource_namespace"],
)
SERVING_CERTIFICATE_EXPIRY = ComputedGauge(
    "identity_webhook_serving_certificate_expiry_timestamp_seconds", "Expiry of the certificate being served."
)

Gauge("identity_webhook_build_info", "Always 1.", ["version"]).labels(__version__).set(1)
