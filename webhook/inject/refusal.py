"""Why a pod cannot be served."""

from enum import StrEnum

from webhook.resources.text import InputError, quote


class Cause(StrEnum):
    """Few and stable: they label a metric."""

    NOT_FOUND = "NotFound"
    AMBIGUOUS = "Ambiguous"
    PATH_CLASH = "PathClash"
    POD_SECURITY = "PodSecurity"
    NOT_READY = "NotReady"
    BAD_ANNOTATION = "BadAnnotation"
    BAD_POD = "BadPod"
    OVER_LIMIT = "LimitExceeded"
    UNAVAILABLE = "Unavailable"
    INTERNAL = "Internal"


class Refusal(InputError):
    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def over_limit(namespace: str, why: str) -> Refusal:
    return Refusal(Cause.OVER_LIMIT, f"Namespace {quote(namespace)} is over its limit: {why}.")
