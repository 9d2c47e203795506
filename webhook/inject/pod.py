"""A view of the few fields of a pod that a decision reads.

The pod is never encoded again, so the fields that this view skips, known or not, cannot be lost.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Annotated, Literal

from msgspec import DecodeError, Meta, Raw, Struct, field, json

from webhook.resources import names
from webhook.resources.core import Json, Metadata, Owner

_Path = Annotated[str, Meta(max_length=4096)]  # as long as a path can be

_NAME = attrgetter("name")
_NULL = Raw(b"null")
_decode_owners = json.Decoder(list[Owner] | None).decode
_OS_LABELS = ("kubernetes.io/os", "beta.kubernetes.io/os")
_WINDOWS_BUILD_LABEL = "node.kubernetes.io/windows-build"


class KeyRef(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str = ""
    key: str = ""
    optional: bool | None = None


class ValueFrom(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Only the kinds that we write."""

    secret_key_ref: KeyRef | None = None
    config_map_key_ref: KeyRef | None = None


class EnvVar(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    name: str
    value: str | None = None
    value_from: ValueFrom | None = None


class _Reference(Struct, gc=False):
    name: str = ""


class EnvFromSource(Struct, rename="camel", gc=False):
    """An entry of `envFrom`. The last field is not the pod's: whoever gathers the facts fills it in."""

    prefix: str | None = None
    config_map_ref: _Reference | None = None
    secret_ref: _Reference | None = None
    contents: Mapping[str, str | None] | None = field(default=None, name="-contents")  # None: it has not been read

    @property
    def kind(self) -> Literal["ConfigMap", "Secret"]:
        return "ConfigMap" if self.config_map_ref else "Secret"

    @property
    def name(self) -> str:
        reference = self.config_map_ref or self.secret_ref
        return reference.name if reference else ""


class VolumeMount(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    name: str
    mount_path: _Path
    read_only: bool | None = None
    sub_path: str | None = None
    sub_path_expr: str | None = None


class VolumeDevice(Struct, rename="camel", gc=False):
    name: str
    device_path: _Path


class PodVolume(Struct, rename="camel", gc=False):
    """Most are never looked into, so their sources stay undecoded until asked for."""

    name: str
    host_path: Raw = _NULL
    secret: Raw = _NULL
    config_map: Raw = _NULL
    projected: Raw = _NULL
    downward_api: Raw = field(default=_NULL, name="downwardAPI")
    csi: Raw = _NULL
    # These can be read-only by themselves.
    image: Raw = _NULL
    persistent_volume_claim: Raw = _NULL
    nfs: Raw = _NULL
    iscsi: Raw = _NULL
    fc: Raw = _NULL
    flex_volume: Raw = _NULL
    azure_file: Raw = _NULL
    azure_disk: Raw = _NULL
    aws_elastic_block_store: Raw = _NULL
    gce_persistent_disk: Raw = _NULL
    cinder: Raw = _NULL
    portworx_volume: Raw = _NULL

    def decoded(self) -> Json:
        return {key: value for key, value in json.decode(json.encode(self)).items() if value is not None}


class _Exec(Struct, gc=False):
    command: list[str] | None = None


class _Hook(Struct, gc=False):
    exec: _Exec | None = None


class _Lifecycle(Struct, rename="camel", gc=False):
    post_start: _Hook | None = None


class _RunAs(Struct, rename="camel", gc=False):
    run_as_user: int | None = None
    run_as_group: int | None = None
    run_as_non_root: bool | None = None


class Container(Struct, rename="camel", gc=False):
    name: str
    image: str | None = None
    command: list[str] | None = None
    args: list[str] | None = None
    lifecycle: _Lifecycle | None = None
    security_context: _RunAs | None = None
    env: list[EnvVar] | None = None
    env_from: list[EnvFromSource] | None = None
    volume_mounts: list[VolumeMount] | None = None
    volume_devices: list[VolumeDevice] | None = None
    target_container_name: str | None = None

    @property
    def post_start(self) -> Sequence[str]:
        hook = self.lifecycle and self.lifecycle.post_start
        return (hook and hook.exec and hook.exec.command) or ()

    @property
    def words(self) -> Sequence[str]:
        """Of all that it is told to run."""
        if not (self.command or self.args or self.lifecycle):
            return ()
        return *(self.command or ()), *(self.args or ()), *self.post_start

    def has_any_variable(self, names: frozenset[str]) -> bool:
        return not names.isdisjoint(map(_NAME, self.env or ()))


class _NodeRequirement(Struct, gc=False):
    key: str = ""
    operator: str = ""
    values: list[str] | None = None

    @property
    def means_windows(self) -> bool:
        if self.key == _WINDOWS_BUILD_LABEL:
            return self.operator in ("In", "Exists")
        return self.key in _OS_LABELS and (self.operator, self.values) in (("In", ["windows"]), ("NotIn", ["linux"]))


class _NodeTerm(Struct, rename="camel", gc=False):
    match_expressions: list[_NodeRequirement] | None = None


class _NodeSelector(Struct, rename="camel", gc=False):
    node_selector_terms: list[_NodeTerm] | None = None


class _NodeAffinity(Struct, gc=False):
    required: _NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class _Affinity(Struct, rename="camel", gc=False):
    node_affinity: _NodeAffinity | None = None


class _WindowsOptions(Struct, rename="camel", gc=False):
    host_process: bool | None = None


class _SecurityContext(_RunAs, rename="camel", gc=False):
    fs_group: int | None = None
    supplemental_groups: list[int] | None = None
    windows_options: _WindowsOptions | None = None


_UNSTATED = _SecurityContext()


class _OS(Struct, gc=False):
    name: str = ""


class Traits(Struct, frozen=True, gc=False):
    """All that an injection may know about a pod."""

    windows: bool = False
    takes_system_store: bool = True


class PodSpec(Struct, rename="camel", gc=False):
    containers: list[Container]
    init_containers: list[Container] | None = None
    ephemeral_containers: list[Container] | None = None
    volumes: list[PodVolume] | None = None
    service_account_name: str | None = None
    service_account: str | None = None  # the deprecated spelling, which a manifest may still use
    subdomain: str | None = None
    security_context: _SecurityContext | None = None
    os: _OS | None = None
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None

    @property
    def account_name(self) -> str:
        return self.service_account_name or self.service_account or "default"

    @property
    def all_containers(self) -> Sequence[Container]:
        """Those that exist when a pod is created."""
        return self.init_containers + self.containers if self.init_containers else self.containers

    @property
    def traits(self) -> Traits:
        return Traits(self._is_windows())

    def runs_as(self, container: Container) -> _RunAs:
        """Its own settings, or else the pod's. None leaves it to the image, which we cannot see."""
        own, shared = container.security_context or _UNSTATED, self.security_context
        if shared is None:
            return own
        return _RunAs(
            shared.run_as_user if own.run_as_user is None else own.run_as_user,
            shared.run_as_group if own.run_as_group is None else own.run_as_group,
            shared.run_as_non_root if own.run_as_non_root is None else own.run_as_non_root,
        )

    def key_mode(self, container: Container) -> int:
        """The tightest mode at which this container can read a key that kubelet writes, and so root owns.

        An owner needs no capability. We add no fsGroup, since that would change the pod's other volumes.
        """
        context, runs_as = self.security_context or _UNSTATED, self.runs_as(container)
        if context.fs_group is not None:
            return 0o440  # kubelet would open a tighter one to the group anyway
        if runs_as.run_as_user == 0:
            return 0o400
        return 0o440 if runs_as.run_as_group == 0 or 0 in (context.supplemental_groups or ()) else 0o444

    def _is_windows(self) -> bool:
        if self.os and self.os.name:
            return self.os.name == "windows"
        if (labels := self.node_selector) and (
            _WINDOWS_BUILD_LABEL in labels or "windows" in map(labels.get, _OS_LABELS)
        ):
            return True
        if self.security_context and (options := self.security_context.windows_options) and options.host_process:
            return True
        required = self.affinity and self.affinity.node_affinity and self.affinity.node_affinity.required
        if not required or not (alternatives := required.node_selector_terms):
            return False
        return all(any(part.means_windows for part in term.match_expressions or ()) for term in alternatives)


class PodMetadata(Struct, rename="camel", gc=False):
    name: str | None = None
    generate_name: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: Raw = _NULL  # decoded only when asked for


class Pod(Struct, gc=False):
    spec: PodSpec
    metadata: PodMetadata | None = None

    @property
    def labels(self) -> dict[str, str]:
        return (self.metadata and self.metadata.labels) or {}

    @property
    def annotations(self) -> dict[str, str]:
        return (self.metadata and self.metadata.annotations) or {}

    @property
    def display_name(self) -> str:
        return (self.metadata and (self.metadata.name or self.metadata.generate_name)) or ""

    @property
    def controller(self) -> Owner | None:
        try:
            owners = _decode_owners(self.metadata.owner_references) if self.metadata else None
        except (DecodeError, UnicodeError):
            return None
        return Metadata(owner_references=owners).controller if owners else None

    @property
    def has_opted_out(self) -> bool:
        return self.labels.get(names.INJECT) == names.DISABLED

    @property
    def is_mirror(self) -> bool:
        return names.MIRROR in self.annotations
