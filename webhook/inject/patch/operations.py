"""JSON Patch operations, and the remarks that go with them."""

from collections.abc import Collection, Mapping, Sequence, Sized
from typing import Any, NamedTuple

from msgspec import Struct

from webhook.inject.pod import Pod


class Add(Struct, tag_field="op", tag="add", gc=False):
    path: str
    value: Any


class Remove(Struct, tag_field="op", tag="remove", gc=False):
    path: str


Operation = Add | Remove


class Note(NamedTuple):
    """Where something of a container's own met something of ours."""

    container: str
    origin: str
    text: str
    is_warning: bool = False


class Draft:
    __slots__ = ("notes", "operations")

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.notes: list[Note] = []

    def edit(
        self, path: str, existing: Sized | None, drop: Collection[int], add: Sequence[Any], first: bool = False
    ) -> None:
        """Drops some entries of a list, which may be absent or null, and adds others."""
        operations = self.operations
        if not existing:
            if add:
                operations.append(Add(path, add))
            return
        if drop:
            operations += [Remove(f"{path}/{index}") for index in sorted(drop, reverse=True)]
        if first:
            operations += [Add(f"{path}/{index}", entry) for index, entry in enumerate(add)]
        else:
            end = f"{path}/-"
            operations += [Add(end, entry) for entry in add]

    def annotate(self, pod: Pod, drop: Collection[str], add: Mapping[str, str]) -> None:
        if pod.annotations:
            self.operations += [Remove(_annotation_path(key)) for key in drop]
            self.operations += [Add(_annotation_path(key), value) for key, value in add.items()]
        elif add:
            whole = (
                Add("/metadata", {"annotations": add}) if pod.metadata is None else Add("/metadata/annotations", add)
            )
            self.operations.append(whole)


def _annotation_path(key: str) -> str:
    return "/metadata/annotations/" + key.replace("~", "~0").replace("/", "~1")
