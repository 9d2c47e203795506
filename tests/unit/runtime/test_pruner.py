"""Deletes in a namespace whose webhook is slow to refuse them."""

import asyncio
from unittest.mock import Mock

from tests.harness.manual_clock import ManualClock, let_others_run
from webhook.kube.errors import ApiError
from webhook.resources.kinds import CLUSTER_CA_BUNDLE, Key
from webhook.runtime import slots
from webhook.runtime.holdings import Holdings
from webhook.runtime.pruner import Pruner
from webhook.state.data import ObjectRef

KEY, LEFTOVER = Key(CLUSTER_CA_BUNDLE, "", "corp"), ObjectRef("ConfigMap", "shop", "identity-webhook-corp")


def test_a_refusal_that_outlasts_two_reconciles_is_remembered(monkeypatch):
    monkeypatch.setattr(slots, "_OVERDUE_SECONDS", 0.01)
    answer, deletes = asyncio.Event(), []
    observer = Mock(made_for=lambda _: [(LEFTOVER, Mock(is_deleting=False))])

    async def delete(ref, _):
        deletes.append(ref)
        await answer.wait()
        raise ApiError(403, "No.")

    async def prune_thrice():
        async with asyncio.TaskGroup() as tasks:
            runtime = Mock(writer=Mock(delete=delete), clock=ManualClock())
            pruner = Pruner(runtime, observer, Holdings(observer), slots.WriteSlots(tasks))
            errors = [(await pruner.prune(KEY, ())).error for _ in range(2)]
            answer.set()
            await let_others_run()
            return errors, await pruner.prune(KEY, ())

    errors, last = asyncio.run(prune_thrice())
    assert [type(each) for each in errors] == [slots.Overdue] * 2
    assert (deletes, list(last.refused), last.error) == ([LEFTOVER], ["shop"], None)
