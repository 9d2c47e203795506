"""The patch for a whole pod."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from webhook.inject.patch.mounts import patch_mounts
from webhook.inject.patch.operations import Draft
from webhook.inject.patch.plan import Plan
from webhook.inject.patch.record import Record, mark, read_record
from webhook.inject.patch.variables import patch_variables
from webhook.inject.patch.volumes import Volumes
from webhook.inject.paths import native
from webhook.inject.pod import Container, Pod, VolumeMount
from webhook.inject.types.bundle import TRUST_VARIABLES
from webhook.resources import names

_MOST_MOUNTS_TRACED = 64
# The variables that hold nothing but a path into a volume named identity-webhook-*.
_FILE_VARIABLES = frozenset(
    {
        *TRUST_VARIABLES,
        "IDENTITY_CERT",
        "IDENTITY_KEY",
        "CA_BUNDLE",
        "IDENTITY_TOKEN_FILE",
        "AZURE_CLIENT_CERTIFICATE_PATH",
    }
)


class PodPatch(Draft):
    __slots__ = ("_new", "_old", "_plans", "_volumes")

    def __init__(self, pod: Pod, plans: Sequence[Plan]) -> None:
        """There is a plan for each of the pod's containers, init containers first."""
        super().__init__()
        annotations = pod.annotations
        self._old = read_record(annotations)
        self._new = Record({})
        self._plans: dict[Plan, None] = {}  # as they were carried out, in order
        self._volumes = Volumes(pod.spec, self._old)
        first = len(pod.spec.init_containers or ())
        for index, container in enumerate(pod.spec.all_containers):
            path = f"/spec/initContainers/{index}" if index < first else f"/spec/containers/{index - first}"
            self._serve(path, container, plans[index])
        self._volumes.write(self)
        self.annotate(pod, *self._annotation_edits(annotations))

    def _serve(self, path: str, container: Container, plan: Plan) -> None:
        old = self._old
        recorded = old.marks_of(container.name) if old else ()
        mounted = patch_mounts(self, path, container, plan, self._volumes, recorded)
        if mounted.blocked:
            plan = plan.without_mounts_of(mounted.blocked)
        if recorded:
            ours = [index for index, variable in enumerate(container.env or ()) if mark(variable) in recorded]
        else:
            ours = _unrecorded(container, mounted.earlier.values(), plan.windows) if mounted.earlier else []
        if marks := patch_variables(self, path, container, plan, ours, old.appended if old else None) + mounted.marks:
            self._new.containers[container.name] = marks
        self._plans[plan] = None

    def _annotation_edits(self, existing: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The keys to drop and the annotations to set. The record is rewritten only along with some other change."""
        old, new = self._old, self._new
        wanted: dict[str, str] = {}
        for plan in self._plans:
            wanted |= plan.annotations
            new.note(plan.got, plan.appended)
        drop = _stale_annotations(existing, wanted, old) if old else []
        add = {key: value for key, value in wanted.items() if existing.get(key) != value} if wanted else {}
        if not new.got:
            return ([*drop, names.INJECTED] if names.INJECTED in existing else drop), add
        if self.operations or drop or add or not old or old.got != new.got:
            marks = [naming.volume_mark for naming in self._volumes.wanted.values()]
            new.pod = " ".join([*marks, *map(mark, wanted.items())])
            add[names.INJECTED] = new.encode()
        return drop, add


def _stale_annotations(existing: Mapping[str, str], wanted: Mapping[str, str], record: Record) -> list[str]:
    marks = set(record.pod.split())
    others = ((key, value) for key, value in existing.items() if key not in wanted and key != names.INJECTED)
    return [key for key, value in others if mark((key, value)) in marks]


def _unrecorded(container: Container, earlier: Iterable[VolumeMount], windows: bool) -> list[int]:
    """Our variables in a copy that lost its annotations: those of our names that point into a mount of ours.

    Left alone, they would dangle once that mount goes, and a dangling SSL_CERT_FILE breaks every TLS client.
    """
    places = [native(mount.mount_path, windows) for mount in islice(earlier, _MOST_MOUNTS_TRACED)]
    inside = tuple(place + ("\\" if windows else "/") for place in places)
    return [
        index
        for index, variable in enumerate(container.env or ())
        if variable.name in _FILE_VARIABLES
        and variable.value
        and (variable.value in places or variable.value.startswith(inside))
    ]
