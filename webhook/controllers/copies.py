"""Which files a bundle's copy holds in each namespace: those that new pods get, and those that older pods still use."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from webhook.bundles.files import LARGEST_BUNDLE, Contents, stored_size, truststore
from webhook.controllers.pods.usage import Held
from webhook.resources.bundle import TRUSTSTORE_FILE, BundleSpec
from webhook.resources.revision import UNKNOWN

Keys = tuple[str, ...]  # of a copy. None at all for pods that mount ClusterTrustBundles

_DEFAULT_KEY = "ca.crt"


@dataclass(frozen=True)
class Layouts:
    """The keys that each revision's pods mount. One that is not here had no sources."""

    by_revision: Mapping[str, Keys]
    present: Keys | None
    held: Held

    @classmethod
    def of(cls, spec: BundleSpec, revision: str, last: Mapping[str, Keys], held: Held) -> "Layouts":
        earlier = {each: keys for each, keys in last.items() if each in held.known_revisions}
        if not spec.sources:
            return cls(earlier, None, held)
        keys = () if spec.delivery == "ClusterTrustBundle" else (spec.file_name, *[TRUSTSTORE_FILE] * spec.java)
        return cls(earlier | {revision: keys}, keys, held)

    def namespaces_by_keys(self, namespaces: Collection[str], has_copy: Callable[[str], bool]) -> dict[Keys, list[str]]:
        """The present keys come first in each. Namespaces that need no copy are left out."""
        earlier, found = self.held.earlier_revisions(namespaces), defaultdict[Keys, list[str]](list)
        for namespace in namespaces:
            keys = self.present or ()
            if revisions := earlier.get(namespace):
                # A guess keeps a copy, but makes none.
                certain = (each for each in revisions if each != UNKNOWN and (each, namespace) in self.held.revisions)
                older = self._keys_of(revisions if keys or has_copy(namespace) else certain)
                keys += tuple(sorted(older.difference(keys)))
            if keys:
                found[keys].append(namespace)
        return found

    def holds_trust_bundles(self, has_any: bool) -> bool:
        """Whether pods of an earlier revision may mount ClusterTrustBundles."""
        revisions = {each for each, _ in self.held.revisions} | self.held.unsettled_revisions
        return any(self.by_revision.get(each) == () or (each == UNKNOWN and has_any) for each in revisions)

    def _keys_of(self, revisions: Iterable[str]) -> set[str]:
        revisions = set(revisions)
        if UNKNOWN in revisions:
            return {_DEFAULT_KEY}.union(*self.by_revision.values())
        return {key for each in revisions for key in self.by_revision.get(each, ())}


def files_for(contents: Contents, keys: Keys) -> dict[str, bytes]:
    """As many of them as fit, in order."""
    files: dict[str, bytes] = {}
    for key in keys:
        is_store = key == TRUSTSTORE_FILE and key != contents.file_name
        data = (contents.files.get(key) or truststore(contents.certificates)) if is_store else contents.pem
        if stored_size(files) + len(data) > LARGEST_BUNDLE:
            break
        files[key] = data
    return files
