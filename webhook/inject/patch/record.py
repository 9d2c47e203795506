"""The annotation that says what a pod got. It tells our entries from the user's, and never decides what applies."""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from webhook.inject.pod import EnvVar
from webhook.resources import names

# Anyone can write this annotation, and each of these texts is searched for.
_Texts = Annotated[list[str], Meta(max_length=32)]


class Record(Struct, omit_defaults=True, gc=False):
    """A mark is a short hash of one entry, so an entry that anyone has changed no longer counts as ours."""

    got: dict[str, str]  # each object, with its digest if it has one
    containers: dict[str, str] = {}  # the marks of our variables and mounts in each
    pod: str = ""  # the marks of our volumes and annotations
    appended: Annotated[dict[str, _Texts], Meta(max_length=4)] = {}  # what we added to variables of these names

    def marks_of(self, container: str) -> set[str]:
        return set(self.containers.get(container, "").split())

    def note(self, got: Mapping[str, str], appended: Iterable[EnvVar]) -> None:
        self.got.update(got)
        for entry in appended:
            texts = self.appended.setdefault(entry.name, [])
            if entry.value and entry.value not in texts:
                texts.append(entry.value)

    def encode(self) -> str:
        return _encode(self).decode()


_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode
_decode = msgspec.json.Decoder(Record).decode


def read_record(annotations: Mapping[str, str]) -> Record | None:
    text = annotations.get(names.INJECTED)
    try:
        return _decode(text) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None


def mark(entry: Any) -> str:
    return base64.urlsafe_b64encode(hashlib.blake2s(_encode_sorted(entry), digest_size=6).digest()).decode()
