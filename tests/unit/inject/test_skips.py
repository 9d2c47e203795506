"""`skipContainers` and `skipEnv`, which hold for one object alone."""

import pytest

from tests.harness.admission import Admitter
from tests.harness.certificates import Authority
from tests.harness.identities import ROLE
from tests.harness.objects import container, env, mounted, pod, resource
from webhook.inspection.doctor.variables import check_variables

TRUST = {"usage": "Trust", "sources": [{"inline": Authority("corp").pem}]}
TOKEN = {"token": {"audience": "vault"}}
EACH_KIND = [
    ("CABundle", TRUST, "SSL_CERT_FILE"),
    ("ClusterCABundle", TRUST | {"java": True}, "JAVA_TOOL_OPTIONS"),
    ("Identity", TOKEN, "IDENTITY_TOKEN_FILE"),
    ("ClusterIdentity", {"aws": {"roleARN": ROLE}}, "AWS_ROLE_ARN"),
]
WITH_SIDECAR = pod(containers=[container("app"), container("istio-proxy")], initContainers=[container("setup")])


def token(name, **spec):
    extra = [{"name": "FROM", "value": name}]
    return resource("Identity", name, **{"podSelector": {}, "env": extra} | TOKEN | spec)


def having(**variables):
    return pod(containers=[container(env=[{"name": name, "value": value} for name, value in variables.items()])])


@pytest.mark.parametrize(("kind", "spec", "variable"), EACH_KIND)
def test_a_skipped_container_gets_nothing_from_that_object_and_all_from_others(kind, spec, variable):
    other = resource("Identity", "other", podSelector={}, certificate={"secret": {"name": "tls"}})
    skipping = resource(kind, "a", podSelector={}, skipContainers=["istio-proxy", "setup", "absent"], **spec)
    answer, alone = Admitter(skipping, other).admit(WITH_SIDECAR), Admitter(other).inject(pod())
    assert variable in env(answer.pod, "app")
    for name in ("istio-proxy", "setup"):
        assert (env(answer.pod, name), mounted(answer.pod, name)) == (env(alone), mounted(alone))
    assert answer.warnings == []


@pytest.mark.parametrize("stronger", [1, 40])
def test_a_skipped_container_falls_to_the_next_object(stronger):
    skipping = [token(f"t{n}", priority=100 - n, skipContainers=["istio-proxy"]) for n in range(stronger)]
    injected = Admitter(*skipping, token("last")).inject(WITH_SIDECAR)
    assert [env(injected, name)["FROM"] for name in ("app", "istio-proxy")] == ["t0", "last"]


def test_two_named_objects_can_share_out_the_containers():
    admitter = Admitter(token("a", skipContainers=["istio-proxy"]), token("b", containers=["istio-proxy"]))
    injected = admitter.inject(WITH_SIDECAR | {"metadata": {"annotations": {"identity-webhook.io/identities": "a,b"}}})
    assert [env(injected, name)["FROM"] for name in ("app", "istio-proxy")] == ["a", "b"]


def test_a_container_in_both_lists_is_skipped():
    injected = Admitter(token("a", containers=["app", "setup"], skipContainers=["setup"])).inject(WITH_SIDECAR)
    assert [bool(env(injected, name)) for name in ("app", "setup", "istio-proxy")] == [True, False, False]


def test_a_pod_whose_every_container_is_skipped_is_left_alone():
    assert Admitter(token("a", skipContainers=["app"])).admit(pod())[1:] == ([], [], None)


def test_a_near_miss_earns_a_warning():
    assert Admitter(token("a", skipContainers=["istio-proxi"])).admit(WITH_SIDECAR).warnings == [
        'Identity/a does not skip "istio-proxy". Did you mean that in its skipContainers?'
    ]
    workers = pod(containers=[container("worker-1"), container("worker-2")])
    assert Admitter(token("a", skipContainers=["worker-1"])).admit(workers).warnings == []


@pytest.mark.parametrize(
    ("debugger", "trusts"),
    [({}, "/a"), ({"targetContainerName": "istio-proxy"}, "/b"), ({"name": "debugger"}, "/b")],
)
def test_an_ephemeral_container_follows_the_skips(debugger, trusts):
    skips = {"skipContainers": ["istio-proxy", "debugger"], "skipEnv": ["DENO_CERT"]}
    admitter = Admitter(
        resource("CABundle", "a", podSelector={}, priority=1, mountPath="/a", **skips, **TRUST),
        resource("CABundle", "b", podSelector={}, mountPath="/b", **TRUST),
    )
    old = admitter.inject(WITH_SIDECAR)
    added = container("shell") | debugger
    new = old | {"spec": old["spec"] | {"ephemeralContainers": [added]}}
    debugged = admitter.admit(new, operation="UPDATE", subResource="ephemeralcontainers", oldObject=old).pod
    assert list(mounted(debugged, added["name"])) == [trusts]
    assert ("DENO_CERT" in env(debugged, added["name"])) == (trusts == "/b")


@pytest.mark.parametrize("on_conflict", ["Keep", "Replace"])
@pytest.mark.parametrize("own", [pod(), None], ids=["bare", "with its own"])
@pytest.mark.parametrize(("kind", "spec", "variable"), EACH_KIND)
def test_skip_env_does_what_the_annotation_does(kind, spec, variable, own, on_conflict):
    skipped = [variable, "EXTRA", "REMOVED", "AWS_ACCESS_KEY_ID"]
    own = own or having(**dict.fromkeys(skipped, "mine"))
    extras = {"env": [{"name": "EXTRA", "value": "ours"}], "removeEnv": ["REMOVED"], "onConflict": on_conflict}
    annotated = own | {"metadata": {"annotations": {"identity-webhook.io/skip-env": ",".join(skipped)}}}

    by_field = Admitter(resource(kind, "a", podSelector={}, skipEnv=skipped, **extras, **spec)).admit(own)
    by_annotation = Admitter(resource(kind, "a", podSelector={}, **extras, **spec)).admit(annotated)

    assert (by_field.pod["spec"], by_field.warnings) == (by_annotation.pod["spec"], [])
    assert {name: value for name, value in env(by_field.pod).items() if name in skipped} == env(own)
    assert mounted(by_field.pod)


def test_another_object_may_still_set_or_remove_a_skipped_variable():
    skipping = token("a", priority=1, skipEnv=["FROM", "OWN"])
    injected = Admitter(skipping, token("b", purpose="b", removeEnv=["OWN"])).inject(having(OWN="1"))
    assert (env(injected)["FROM"], "OWN" in env(injected)) == ("b", False)


@pytest.mark.parametrize(
    "skips", [{"skipContainers": ["istio-proxy"]}, {"skipEnv": ["JAVA_TOOL_OPTIONS", "DENO_CERT"]}]
)
def test_a_restored_pod_loses_what_is_now_skipped(skips):
    spec = {"podSelector": {}, "java": True, **TRUST}
    own = pod(containers=[container("istio-proxy", env=[{"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx1g"}])])
    today = Admitter(resource("CABundle", "corp", **spec, **skips))
    updated, fresh = today.inject(Admitter(resource("CABundle", "corp", **spec)).inject(own)), today.inject(own)
    assert (env(updated), mounted(updated)) == (env(fresh), mounted(fresh))


def test_a_copy_without_its_record_loses_what_a_skipped_container_had():
    copy = Admitter(token("a", purpose="vault", env=[])).inject(WITH_SIDECAR) | {"metadata": {"name": "copy"}}
    updated = Admitter(token("a", purpose="vault", env=[], skipContainers=["istio-proxy"])).inject(copy)
    assert (env(updated, "istio-proxy"), mounted(updated, "istio-proxy")) == ({}, {})
    assert env(updated, "app") == env(copy, "app")


def referring_to(text):
    return {"env": [{"name": "JWT", "value": text}]}


@pytest.mark.parametrize(
    ("spec", "fixes"),
    [
        ({"skipEnv": ["IDENTITY_TOKEN_FILE", "FROM", "UNRELATED"]}, []),
        ({"skipEnv": ["IDENTITY_TOKEN_FLIE"]}, ["List IDENTITY_TOKEN_FILE."]),
        ({"purpose": "message-bus", "skipEnv": ["IDENTITY_TOKEN_FILE"]}, ["List IDENTITY_MESSAGE_BUS_TOKEN_FILE."]),
        ({"purpose": "a", **referring_to("$(IDENTITY_TOKEN_FILE)")}, ["Write $(IDENTITY_A_TOKEN_FILE)."]),
        ({"purpose": "a", **referring_to("$(IDENTITY_A_TOKEN_FILE) $$(IDENTITY_TOKEN_FILE) $(SSL_CERT_FILE)")}, []),
        (
            {"skipEnv": ["IDENTITY_TOKEN_FILE"], **referring_to("$(IDENTITY_TOKEN_FILE)")},
            ["Write its value in place of the reference."],
        ),
    ],
)
def test_what_doctor_finds(spec, fixes):
    (identity,) = Admitter(token("a", **spec)).state.catalog
    assert [finding.fix for finding in check_variables("Identity shop/a", identity)] == fixes


@pytest.mark.parametrize("name", ["app", "c0"])
def test_no_more_objects_compete_for_a_container_because_they_skip_others(name):
    def ties(skipping):
        tokens = [
            resource("Identity", f"t{n:03}", podSelector={}, token={"audience": "a"}, skipContainers=skipping(n))
            for n in range(100)
        ]
        return Admitter(*tokens).admit(pod(containers=[container(name)])).warnings[-1]

    assert ties(lambda n: [f"c{n}"]) == ties(lambda _: []) == "And 15 more warnings."
