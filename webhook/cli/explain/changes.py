"""The difference between two pods, a line for each entry."""

from collections import Counter
from typing import Any, Literal

from msgspec import Struct

from webhook.resources import names
from webhook.resources.core import Json


class Change(Struct):
    place: str
    sign: Literal["-", "+"]
    field: str
    entry: str


def changes(before: Json, after: Json) -> list[Change]:
    old, new = _entries(before), _entries(after)
    found = [Change(place, "-", field, entry) for place, field, entry in (old - new).elements()]
    found += [Change(place, "+", field, entry) for place, field, entry in (new - old).elements()]
    order = {place: index for index, place in enumerate(dict.fromkeys(place for place, _, _ in [*new, *old]))}
    return sorted(found, key=lambda change: (change.place == "pod", order[change.place]))


def _entries(pod: Json) -> Counter[tuple[str, str, str]]:
    spec, entries = pod["spec"], []
    for container in [*(spec.get("initContainers") or ()), *spec["containers"]]:
        place = f"container {container['name']}"
        entries += [(place, "env", _variable(variable)) for variable in container.get("env") or ()]
        entries += [(place, "mount", f"{m['mountPath']} from {m['name']}") for m in container.get("volumeMounts") or ()]
    entries += [("pod", "volume", _volume(volume)) for volume in spec.get("volumes") or ()]
    annotations = (pod.get("metadata") or {}).get("annotations") or {}
    entries += [("pod", "annotation", f"{key}: {value}") for key, value in annotations.items() if key != names.INJECTED]
    return Counter(entries)


def _variable(variable: Json) -> str:
    if variable.get("valueFrom"):
        return f"{variable['name']} from {_brief(variable['valueFrom'])}"
    return f"{variable['name']}={variable.get('value') or ''}"


def _volume(volume: Json) -> str:
    source = {key: value for key, value in volume.items() if key != "name"}
    return f"{volume.get('name')} from {_brief(source)}"


def _brief(value: Any, key: str = "") -> str:
    """Like flow YAML, less its quotes."""
    if isinstance(value, dict):
        if key == "items" and value.get("key") == value.get("path") is not None:
            return str(value["key"])
        fields = ", ".join(f"{name}: {_brief(value[name], name)}" for name in sorted(value))
        return f"{{{fields}}}" if key else fields
    if isinstance(value, list):
        return f"[{', '.join(_brief(item, key) for item in value)}]"
    return f"0{value:o}" if key == "defaultMode" and isinstance(value, int) else str(value)
