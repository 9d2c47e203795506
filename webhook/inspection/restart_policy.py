"""Which pods are restarted without being asked, and when. The leader and every command ask here."""

from typing import NamedTuple, get_args

from webhook.resources.common import RestartPolicy
from webhook.resources.kinds import Resource


class RestartSettings(NamedTuple):
    concurrent: int
    quiet_seconds: float
    timeout_seconds: float


def restarts_for(resource: Resource, annotation: str | None) -> bool:
    """Whether a pod that got it follows its changes. The pod's annotation has the last word."""
    return (annotation if annotation in get_args(RestartPolicy) else resource.spec.restart) == "OnChange"
