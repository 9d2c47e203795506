"""Merges the injections of one container, and prepares the entries that they become."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from webhook.inject.injection import File, Injection, Mount, SecretKey, Template, Text, Variable
from webhook.inject.patch.record import mark
from webhook.inject.paths import canonical_form, native
from webhook.inject.pod import EnvVar, SecretKeyRef, ValueFrom, VolumeMount
from webhook.inject.refusal import Cause, Refusal
from webhook.resources import names
from webhook.resources.core import Json
from webhook.resources.text import quote

_ENTRY_BYTES = 64


@dataclass(frozen=True, eq=False, slots=True)
class PlannedVariable:
    entry: EnvVar
    mark: str
    policy: str
    yields_to: frozenset[str]  # its own name included
    injection: Injection


@dataclass(frozen=True, eq=False, slots=True)
class Naming:
    """A volume and its mount under one name."""

    volume: Json
    volume_mark: str
    mount: VolumeMount
    mount_mark: str


@dataclass(frozen=True, eq=False, slots=True)
class PlannedMount:
    path: str  # canonical
    files: frozenset[str]  # canonical: those that variables point to
    usual: Naming
    fallback: Naming  # for when a cloud's usual name is taken


@dataclass(frozen=True, eq=False, slots=True)
class Plan:
    injections: tuple[Injection, ...]
    skip_env: frozenset[str]
    windows: bool
    canonical: Callable[[str], str]
    mounts: tuple[tuple[Injection, tuple[PlannedMount, ...]], ...]
    paths: tuple[str, ...]
    variables: tuple[PlannedVariable, ...]
    entries: tuple[EnvVar, ...]
    marks: str
    displaced: frozenset[str]  # a container's own variables of these names go
    contested: frozenset[str]  # a container with none of these simply gets every variable
    appended: tuple[EnvVar, ...]
    annotations: dict[str, str]
    got: dict[str, str]
    types: frozenset[str]
    size: int  # about how many bytes it adds to a container

    def without_mounts_of(self, blocked: list[Injection]) -> "Plan":
        injections = tuple(each.without_mounts if each in blocked else each for each in self.injections)
        return plan_for(injections, self.skip_env, self.windows)


@lru_cache(maxsize=1024)
def plan_for(injections: tuple[Injection, ...], skip_env: frozenset[str], windows: bool) -> Plan:
    """The injections come stronger first, which settles two that set one variable."""
    removed = frozenset[str]().union(*(injection.remove_env for injection in injections)) - skip_env
    variables: dict[str, PlannedVariable] = {}
    for injection in injections:
        for variable in injection.env:
            if variable.name not in removed and variable.name not in skip_env:
                variables.setdefault(variable.name, _plan_variable(variable, injection, windows))
    # A stable sort: extra variables go last, so that they can refer to the built-in ones of any object.
    extras = {(v.name, i) for i in injections for v in i.env if isinstance(v.value, Template)}
    ordered = tuple(sorted(variables.values(), key=lambda planned: (planned.entry.name, planned.injection) in extras))
    # Replace goes first, so that a mount which it drops is in nobody else's way.
    with_mounts = sorted((each for each in injections if each.mounts), key=lambda each: each.on_conflict == "Keep")
    return Plan(
        injections=injections,
        skip_env=skip_env,
        windows=windows,
        canonical=canonical_form(windows),
        mounts=tuple((each, tuple(_plan_mount(mount, each, windows) for mount in each.mounts)) for each in with_mounts),
        paths=_distinct_paths(injections, windows),
        variables=ordered,
        entries=tuple(planned.entry for planned in ordered),
        marks=" ".join(planned.mark for planned in ordered),
        displaced=removed | {planned.entry.name for planned in ordered if planned.policy == "Replace"},
        contested=removed.union(*(planned.yields_to for planned in ordered), *(each.rivals for each in injections)),
        appended=tuple(planned.entry for planned in ordered if planned.policy == "Append"),
        annotations={key: value for each in injections for key, value in each.annotations.items()},
        got={each.origin: each.digest for each in injections},
        types=frozenset(each.type for each in injections),
        size=sum(_ENTRY_BYTES + len(each.entry.name) + len(each.entry.value or "") for each in ordered)
        + sum(_ENTRY_BYTES + len(mount.path) for each in injections for mount in each.mounts),
    )


def _distinct_paths(injections: tuple[Injection, ...], windows: bool) -> tuple[str, ...]:
    holders: dict[str, Injection] = {}
    for injection in injections:
        for mount in injection.mounts:
            holder = holders.setdefault(canonical_form(windows)(mount.path), injection)
            if holder is not injection:
                raise Refusal(
                    Cause.PATH_CLASH,
                    f"{holder.origin} and {injection.origin} both mount at {quote(mount.path)}."
                    " Give one of them another mountPath.",
                )
    return tuple(holders)


def _plan_variable(variable: Variable, injection: Injection, windows: bool) -> PlannedVariable:
    match variable.value:
        case Template(text):
            entry = EnvVar(variable.name, text)
        case Text(text):
            entry = EnvVar(variable.name, text.replace("$", "$$"))
        case File() as file:
            entry = EnvVar(variable.name, file.pattern.format(native(file.path, windows)))
        case SecretKey(secret, key):
            entry = EnvVar(variable.name, value_from=ValueFrom(SecretKeyRef(secret, key)))
    policy = variable.on_conflict or injection.on_conflict
    return PlannedVariable(entry, mark(entry), policy, variable.yields_to | {variable.name}, injection)


def _plan_mount(mount: Mount, injection: Injection, windows: bool) -> PlannedMount:
    def under(name: str) -> Naming:
        volume, entry = {"name": name, **mount.volume.source}, VolumeMount(name, mount.path, read_only=True)
        return Naming(volume, mark(volume), entry, mark(entry))

    files = (canonical_form(windows)(v.value.path) for v in injection.env if isinstance(v.value, File))
    fallback = names.generated_name(injection.origin, mount.volume.name)
    return PlannedMount(
        canonical_form(windows)(mount.path), frozenset(files), under(mount.volume.name), under(fallback)
    )
