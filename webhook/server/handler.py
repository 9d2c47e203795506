"""The AdmissionReview protocol: a review in, a reply out, with no HTTP in it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import product
from math import ceil
from typing import Any, Generic, Literal, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec import Raw, Struct

from webhook import metrics
from webhook.admission import Admission
from webhook.inject.cache import time_limited
from webhook.inject.decision import Decision, decide
from webhook.inject.patch.operations import Operation
from webhook.inject.pod import Pod
from webhook.inject.refusal import Cause, Refusal, over_limit
from webhook.kube.pace import in_thread
from webhook.limits import TimeShare
from webhook.resources import names
from webhook.resources.core import Object
from webhook.resources.identity import IDENTITY_TYPES
from webhook.resources.kinds import Resource
from webhook.resources.names import CERTIFICATES
from webhook.resources.text import printable
from webhook.server.whole_lists import with_whole_lists

T = TypeVar("T")

_NULL = Raw(b"null")
_VERSION = "admission.k8s.io/v1"


class BadRequest(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class _Kind(Struct, gc=False):
    kind: str
    group: str = ""


class Request(Struct, Generic[T], rename="camel", gc=False):
    uid: str
    kind: _Kind
    operation: str
    object: T | None = None
    old_object: Raw = _NULL
    namespace: str = ""
    sub_resource: str | None = None
    dry_run: bool | None = None

    @property
    def is_for_pod(self) -> bool:
        return self.kind.kind == "Pod" and not self.kind.group


class _Review(Struct, Generic[T], rename="camel", gc=False):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: Request[T]


class _Unread(Struct):
    pass


_decode = msgspec.json.Decoder(_Review[Pod]).decode
_decode_envelope = msgspec.json.Decoder(_Review[_Unread]).decode
_encode = msgspec.json.Encoder().encode


def read_request(body: bytes | bytearray) -> tuple[Request[Any], str]:
    """The request, and what is wrong with its object if that is not a pod we can read."""
    try:
        try:
            return _decode(body).request, ""
        except msgspec.ValidationError as error:
            return _decode_envelope(body).request, printable(str(error))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadRequest(
            400, "Malformed", f"This is not an AdmissionReview v1: {printable(str(error)[:200])}"
        ) from error
    except RecursionError as error:
        raise BadRequest(400, "Malformed", "The review is nested too deeply.") from error


class _Denial(Struct, gc=False):
    code: int
    message: str


class _Response(Struct, rename="camel", omit_defaults=True, gc=False):
    uid: str
    allowed: bool
    patch_type: str | None = None
    patch: bytes | None = None
    warnings: Sequence[str] | None = None
    status: _Denial | None = None


class _Reply(Struct, rename="camel", gc=False):
    response: _Response
    api_version: str = _VERSION
    kind: str = "AdmissionReview"


def allowed(uid: str, operations: Sequence[Operation] = (), warnings: Sequence[str] = ()) -> bytes:
    if not operations:
        return _encode(_Reply(_Response(uid, True, warnings=warnings or None)))
    return _encode(_Reply(_Response(uid, True, "JSONPatch", _encode(operations), warnings or None)))


def denied(uid: str, code: int, message: str) -> bytes:
    return _encode(_Reply(_Response(uid, False, status=_Denial(code, message))))


log = logging.getLogger(__name__)

# Called with a pod, its namespace, a reason and a message. It must return at once.
Reporter = Callable[[Pod, str, str, str], None]

# Called with a pod, its decision, and whether it is a dry run. It adds issued certificates to the decision.
BeforeStart = Callable[[Pod, Decision, bool], Awaitable[None]]

# Called with the namespace and name of an issued Secret that someone is about to delete or edit.
SecretChanging = Callable[[tuple[str, str]], Awaitable[None]]

# Called with what a pod gets, its namespace, and whether it is a dry run. It returns warnings.
CopySecrets = Callable[[Sequence[Resource], str, bool], Awaitable[list[str]]]

_TYPES_WITH_SECRET = frozenset({"certificate", "azure"})
_MOST_CONTAINERS_AT_ONCE = 32  # about 2 ms
_ADMISSIONS, _INJECTIONS = metrics.ADMISSIONS.counts, metrics.INJECTIONS.counts


class Handler:
    """Answers each review. Whatever goes wrong with a pod, the API server gets a well-formed reply."""

    def __init__(
        self,
        admission: Admission,
        report: Reporter | None = None,
        before_start: BeforeStart | None = None,
        copy_secrets: CopySecrets | None = None,
        secret_changing: SecretChanging | None = None,
    ) -> None:
        self._admission, self._report, self._before_start = admission, report, before_start
        self._copy_secrets, self._secret_changing = copy_secrets, secret_changing
        self._turns = WeakValueDictionary[str, asyncio.Lock]()
        # A series that appears with its first failure has no increase for an alert to see.
        for labels in ("injected", ""), ("unchanged", ""), *product(("refused", "failed_open"), Cause):
            _ADMISSIONS[labels] += 0
        for name in "trust", "mount", *IDENTITY_TYPES:
            _INJECTIONS[name,] += 0

    async def answer(self, body: bytes | bytearray, best_effort: bool) -> bytes:
        request, unreadable = read_request(body)
        if request.kind.kind == "Secret" and self._secret_changing:
            if not request.dry_run:
                await self._secret_changing((request.namespace, _old_name(request)))
            return allowed(request.uid)
        is_debug = request.sub_resource == "ephemeralcontainers" and request.operation == "UPDATE"
        is_new, pod = request.operation == "CREATE" and not request.sub_resource, request.object
        if not request.is_for_pod or not (is_debug or is_new) or (isinstance(pod, Pod) and pod.is_mirror):
            _ADMISSIONS["unchanged", ""] += 1
            return allowed(request.uid)
        try:
            if not isinstance(pod, Pod) or not request.namespace:
                raise Refusal(Cause.BAD_POD, f"The pod cannot be read: {unreadable or 'no object or no namespace'}")
            decision = await self._decide(request, pod, is_debug)
            if self._before_start and is_new and ("certificate" in decision.types or CERTIFICATES in pod.annotations):
                await self._before_start(pod, decision, bool(request.dry_run))
            if self._copy_secrets and not _TYPES_WITH_SECRET.isdisjoint(decision.types):
                warnings = await self._copy_secrets(decision.resources, request.namespace, bool(request.dry_run))
                decision.warnings = [*decision.warnings, *warnings]
            if is_new and "trust" in decision.types:
                decision.operations = with_whole_lists(decision.operations, body)
            return self._admitted(request, decision)
        except Refusal as refusal:
            return self._refused(request, refusal, best_effort or is_debug)
        except Exception:
            log.exception("admission failed", extra=_fields(request))
            message = f"An internal error occurred. The log has it under uid {request.uid[:64]}."
            return self._refused(request, Refusal(Cause.INTERNAL, message), best_effort or is_debug)

    def _decide(self, request: Request[Any], pod: Pod, is_debug: bool) -> Awaitable[Decision]:
        admission, namespace = self._admission, request.namespace
        share = self._time_share_of(namespace)
        if is_debug:
            return share.charging(namespace, admission.admit_ephemeral(pod, _old_pod(request), namespace))
        if len(pod.spec.all_containers) > _MOST_CONTAINERS_AT_ONCE:
            return self._decide_in_thread(pod, namespace)
        return admission.admit(pod, namespace)

    async def _decide_in_thread(self, pod: Pod, namespace: str) -> Decision:
        """So that other pods are answered meanwhile. A namespace gets one thread."""
        async with self._turns.setdefault(namespace, asyncio.Lock()):
            selection = await self._time_share_of(namespace).charging(namespace, self._admission.gather(pod, namespace))
            return await in_thread(
                namespace, partial(time_limited(decide), pod, selection), self._time_share_of(namespace)
            )

    def _time_share_of(self, namespace: str) -> TimeShare:
        """Refuses the pod if the namespace has no time left."""
        share = self._admission.state.quotas.time_share
        if seconds := share.wait(namespace):
            why = "its pods, CABundles and Identities have taken too much of the webhook's time"
            raise over_limit(namespace, f"{why}. Wait {ceil(seconds)} s")
        return share

    def _admitted(self, request: Request[Any], decision: Decision) -> bytes:
        reply = allowed(request.uid, decision.operations, decision.warnings)
        outcome = "injected" if decision.operations else "unchanged"
        _ADMISSIONS[outcome, ""] += 1
        for name in decision.types if decision.operations else ():
            _INJECTIONS[name,] += 1
        if decision.warnings:
            log.info("admitted with warnings", extra=_fields(request, outcome=outcome, warnings=decision.warnings))
            self._tell_owner(request, "InjectionWarning", " ".join(decision.warnings))
        elif log.isEnabledFor(logging.DEBUG):
            log.debug("admitted", extra=_fields(request, outcome=outcome, types=sorted(decision.types)))
        return reply

    def _refused(self, request: Request[Any], refusal: Refusal, admit_anyway: bool) -> bytes:
        outcome, message = "failed_open" if admit_anyway else "refused", printable(str(refusal))
        _ADMISSIONS[outcome, refusal.cause] += 1
        log.info("not injected", extra=_fields(request, outcome=outcome, reason=refusal.cause, error=message))
        self._tell_owner(request, "InjectionSkipped" if admit_anyway else "InjectionRefused", message)
        if admit_anyway:
            return allowed(request.uid, warnings=[f"{names.PRODUCT} injected nothing: {message}"])
        return denied(request.uid, 503 if refusal.cause is Cause.UNAVAILABLE else 403, message)

    def _tell_owner(self, request: Request[Any], reason: str, message: str) -> None:
        if self._report and not request.dry_run and not request.sub_resource and isinstance(request.object, Pod):
            self._report(request.object, request.namespace, reason, message)


def _old_pod(request: Request[Any]) -> Pod:
    try:
        return msgspec.json.decode(request.old_object, type=Pod)
    except msgspec.DecodeError as error:
        raise Refusal(Cause.BAD_POD, f"The old pod cannot be read: {error}") from error


def _old_name(request: Request[Any]) -> str:
    """The request itself has none when a whole collection is deleted."""
    try:
        return msgspec.json.decode(request.old_object, type=Object).metadata.name
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return ""


def _fields(request: Request[Any], **more: object) -> dict[str, object]:
    name = request.object.display_name if isinstance(request.object, Pod) else ""
    return {"uid": request.uid[:64], "namespace": request.namespace[:64], "pod": name[:253], **more}
