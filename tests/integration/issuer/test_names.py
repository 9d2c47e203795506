"""A certificate's names follow the Services that select its pods."""

from concurrent.futures import ThreadPoolExecutor

from tests.harness import objects
from tests.harness.restarts import all_events
from tests.harness.waiting import eventually
from tests.integration.issuer.issued import chain_of, identity, message, own_names, secret_name, started_with


def pods_in(cluster, namespace, number=1):
    return eventually(lambda: len(pods := cluster.api.list("Pod", namespace)) == number and pods)


def hosts_of(cluster, pod):
    """The names that end in .svc, less the namespace."""
    suffix = f".{pod['metadata']['namespace']}.svc"
    return {name.removesuffix(suffix) for name in chain_of(cluster, pod).names if name.endswith(suffix)} - {
        "no.service"
    }


def test_they_follow_services_that_come_change_and_go(cluster, namespace):
    api = cluster.api
    api.create(objects.service("web", namespace))
    api.create(objects.service("other", namespace))
    api.create(objects.service("alias", namespace, {"app": "web"}, type="ExternalName", externalName="example.com"))
    cluster.apply(identity(namespace))
    api.create(objects.deployment("web", namespace, replicas=2))
    pod, sibling = pods_in(cluster, namespace, 2)
    assert (chain_of(cluster, pod).names, secret_name(sibling)) == (
        own_names(namespace, "default", "web"),
        secret_name(pod),
    )

    api.create(objects.service("peers", namespace, {"app": "web"}, clusterIP="None"))
    eventually(lambda: hosts_of(cluster, pod) == {"web", "peers", "*.peers"})

    api.patch("Service", "peers", namespace, {"spec": {"selector": {"app": "other"}}})
    eventually(lambda: hosts_of(cluster, pod) == {"web"})

    api.delete("Service", "web", namespace)
    eventually(lambda: hosts_of(cluster, pod) == set())


def test_a_stateful_set_has_its_pods_names_before_its_service_exists(cluster, namespace):
    cluster.apply(identity(namespace))
    stateful_set = objects.deployment("db", namespace) | {"kind": "StatefulSet"}
    stateful_set["spec"]["serviceName"] = "peers"
    cluster.api.create(stateful_set)

    (pod,) = pods_in(cluster, namespace)
    assert f"*.peers.{namespace}.svc" in started_with(pod)[0]["names"]
    first = chain_of(cluster, pod)

    cluster.api.create(objects.service("peers", namespace, {"app": "db"}, clusterIP="None"))
    cluster.api.create(objects.service("first", namespace, {"statefulset.kubernetes.io/pod-name": "db-0"}))
    eventually(lambda: hosts_of(cluster, pod) == {"peers", "*.peers", "first"})
    assert first.names == own_names(namespace, "default", "peers", "*.peers")

    cluster.api.delete("Service", "peers", namespace)
    eventually(lambda: hosts_of(cluster, pod) == {"first"})


def test_a_name_comes_with_a_label_and_stays_through_a_failover(cluster, namespace):
    cluster.api.create(objects.service("primary", namespace, {"role": "primary"}))
    cluster.apply(identity(namespace))
    pod = cluster.api.create(objects.pod("db-0", namespace, labels={"app": "db"}))
    assert hosts_of(cluster, pod) == set()

    cluster.api.patch("Pod", "db-0", namespace, {"metadata": {"labels": {"role": "primary"}}})
    eventually(lambda: hosts_of(cluster, pod) == {"primary"})

    cluster.api.patch("Pod", "db-0", namespace, {"metadata": {"labels": {"role": None}}})
    cluster.api.create(objects.service("db", namespace))
    eventually(lambda: hosts_of(cluster, pod) == {"primary", "db"})


def test_pods_of_one_service_account_have_only_their_own_names(cluster, namespace):
    for name in ("web", "db"):
        cluster.api.create(objects.service(name, namespace))
    cluster.apply(identity(namespace))

    web, db = (cluster.api.create(objects.pod(namespace=namespace, labels={"app": each})) for each in ("web", "db"))

    assert (hosts_of(cluster, web), hosts_of(cluster, db)) == ({"web"}, {"db"})


def test_names_beyond_the_limit_are_told_of_and_take_none_away(cluster, namespace):
    cluster.api.create(objects.service("web", namespace))
    cluster.apply(identity(namespace))
    cluster.api.create(objects.deployment("web", namespace))
    (pod,) = pods_in(cluster, namespace)

    def services_named():
        return {each.removeprefix("*.") for each in hosts_of(cluster, pod)}

    for number in range(31):
        cluster.api.create(objects.service(f"alias-{number:02}", namespace, {"app": "web"}, clusterIP="None"))
    eventually(lambda: len(services_named()) == 32)
    full = chain_of(cluster, pod)

    cluster.api.create(objects.service("a-late-one", namespace, {"app": "web"}))

    event, *_ = eventually(lambda: all_events(cluster.api, namespace, "NamesLeftOut"))
    assert (event["involvedObject"]["kind"], '"a-late-one"' in event["message"]) == ("Deployment", True)
    assert (chain_of(cluster, pod).names, "web" in services_named()) == (full.names, True)
    cluster.api.create(objects.pod(namespace=namespace, labels={"app": "web"}))
    assert any("32" in each for each in cluster.api.warnings)


def test_a_name_that_the_ca_may_not_sign_makes_the_identity_not_ready_and_stops_no_pod(cluster, namespace):
    cluster.api.create(objects.service("web", namespace))
    asking = identity(namespace, dnsNames=["{service}.{namespace}.prod.corp.example"])

    mtls = cluster.apply(asking, ready=False, reason="NameNotPermitted")

    assert '"prod.corp.example" to the chart value issuer.permittedDomains' in message(mtls)
    pod = cluster.api.create(objects.pod(namespace=namespace, labels={"app": "web"}))
    assert "may not sign" in cluster.api.warnings[0]
    assert chain_of(cluster, pod).names == own_names(namespace, "default", "web")


def test_pods_that_start_together_each_have_the_name_of_their_own_service(cluster, namespace):
    """As those of a StatefulSet with the policy Parallel, which share a Secret."""
    pods = [f"db-{number}" for number in range(8)]
    for name in pods:
        cluster.api.create(objects.service(name, namespace, {"member": name}))
    cluster.apply(identity(namespace))
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": True}

    def admit(name):
        pod = objects.pod(name, namespace, labels={"member": name})
        pod["metadata"]["ownerReferences"] = [owner]
        return started_with(cluster.api.create(pod))[0]["names"]

    with ThreadPoolExecutor(len(pods)) as threads:
        had = dict(zip(pods, threads.map(admit, pods), strict=True))

    assert [name for name in pods if f"{name}.{namespace}.svc" not in had[name]] == []
