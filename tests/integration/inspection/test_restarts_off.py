"""`restart: OnChange` on an installation that has restarts off."""

import json

from tests.harness.auditing import deploy
from tests.harness.objects import resource
from tests.harness.restarts import restarts


def test_every_command_says_that_it_asks_in_vain(cluster):
    shop = cluster.namespace()

    def give_token(audience):
        cluster.apply(
            resource("Identity", "vault", shop, podSelector={}, restart="OnChange", token={"audience": audience})
        )

    def said(*command):
        return json.loads(cluster.cli(*command, "-n", shop, "-o", "json").stdout)

    give_token("old")
    deploy(cluster, shop, "web")
    give_token("new")
    off = "but the chart value restarts.enabled is off"
    assert said("explain", "deploy/web")["restart"] == f"wanted on a change of Identity/vault, {off}"
    assert [each["restart"] for each in said("audit")["findings"]] == [f"wanted for Identity/vault, {off}"]
    [finding] = (each for each in said("doctor")["findings"] if each["check"] == "restarts")
    assert (finding["subject"], finding["fix"]) == (f"Identity {shop}/vault", "Set the chart value restarts.enabled.")
    assert restarts(cluster.api, shop) == {"web": 0}
