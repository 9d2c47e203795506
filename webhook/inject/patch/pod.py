"""The patch for a whole pod."""

from collections.abc import Callable, Sequence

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
    __slots__ = ("_annotations", "_new", "_old", "_pod", "_volumes")

    def __init__(self, pod: Pod, plan_of: Callable[[str], Plan]) -> None:
        super().__init__()
        self._pod = pod
        self._old = read_record(pod.annotations)
        self._new = Record({})
        self._annotations: dict[str, str] = {}
        self._volumes = Volumes(pod.spec, self._old)
        for field, containers in (("initContainers", pod.spec.init_containers), ("containers", pod.spec.containers)):
            for index, container in enumerate(containers or ()):
                self._serve(f"/spec/{field}/{index}", container, plan_of(container.name))
        self._volumes.write(self)
        self._write_annotations()

    def _serve(self, path: str, container: Container, plan: Plan) -> None:
        old = self._old
        recorded = old.marks_of(container.name) if old else ()
        mounted = patch_mounts(self, path, container, plan, self._volumes, recorded)
        if mounted.blocked:
            plan = plan.without_mounts_of(mounted.blocked)
        ours = [i for i, variable in enumerate(container.env or ()) if mark(variable) in recorded] if recorded else []
        if mounted.earlier and not recorded:
            ours = _unrecorded(container, mounted.earlier, plan.windows)
        marks = patch_variables(self, path, container, plan, ours, old.appended if old else {})
        if marks or mounted.wanted:
            self._new.containers[container.name] = " ".join(
                [marks, *[each.mount_mark for each in mounted.wanted]]
            ).strip()
        self._note_down(plan)

    def _note_down(self, plan: Plan) -> None:
        self._new.got.update(plan.got)
        self._annotations.update(plan.annotations)
        for entry in plan.appended:
            texts = self._new.appended.setdefault(entry.name, [])
            if entry.value and entry.value not in texts:
                texts.append(entry.value)

    def _write_annotations(self) -> None:
        existing, old, new, wanted = self._pod.annotations, self._old, self._new, self._annotations
        recorded = set(old.pod.split()) if old else ()
        drop = (
            [key for key, value in existing.items() if key not in wanted and mark((key, value)) in recorded]
            if recorded
            else []
        )
        add = {key: value for key, value in wanted.items() if existing.get(key) != value}
        if not new.got:
            drop += [names.INJECTED] if names.INJECTED in existing and names.INJECTED not in drop else []
        elif self.operations or drop or add or not old or old.got != new.got:
            volumes = [naming.volume_mark for naming in self._volumes.wanted.values()]
            new.pod = " ".join([*volumes, *map(mark, wanted.items())])
            add[names.INJECTED] = new.encode()
        self.annotate(self._pod, drop, add)


def _unrecorded(container: Container, earlier: Sequence[VolumeMount], windows: bool) -> list[int]:
    """Our variables in a copy that lost its annotations: those of our names that point into a mount of ours.

    Left alone, they would dangle once that mount goes, and a dangling SSL_CERT_FILE breaks every TLS client.
    """
    places = [native(mount.mount_path, windows) for mount in earlier[:_MOST_MOUNTS_TRACED]]
    inside = tuple(place + ("\\" if windows else "/") for place in places)
    return [
        index
        for index, variable in enumerate(container.env or ())
        if variable.name in _FILE_VARIABLES
        and variable.value
        and (variable.value in places or variable.value.startswith(inside))
    ]
