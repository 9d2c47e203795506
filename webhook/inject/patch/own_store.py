"""A container that has mounts in the system's trust store. Ours makes way, and whoever made the pod is told.

It makes way with all its files, since any of them may be a link to the container's, or into a read-only mount.
"""

from collections.abc import Iterator, Mapping, Sequence

from webhook.inject.patch.operations import Draft, Note
from webhook.inject.patch.plan import Plan, PlannedMount
from webhook.inject.pod import Container, VolumeMount
from webhook.inject.system_store import JAVA_FILES, holds_pem_roots, is_in_java_store, is_in_pem_store
from webhook.inject.types.bundle import JAVA_VARIABLE
from webhook.resources import names
from webhook.resources.text import quote

# Each is read in place of the store.
_PEM_VARIABLES = "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE"


def settle_store(
    draft: Draft, container: Container, plan: Plan, theirs: Sequence[VolumeMount]
) -> tuple[PlannedMount, ...]:
    """Returns the files of our store that the container can have."""
    if plan.trust is None:
        return ()
    own = {plan.canonical(m.mount_path): f"its mount of {quote(m.name)} at {quote(m.mount_path)}" for m in theirs}
    ours = {
        each.path: f"the mount of {injection.origin} at {quote(each.usual.mount.mount_path)}"
        for injection, mounts in plan.mounts
        for each in mounts
    }
    # At a path of ours, the container's mount is our own under another name.
    for text in _overridden(container, plan, {path: mount for path, mount in own.items() if path not in ours}):
        draft.notes.append(Note(container.name, plan.trust.origin, text, is_warning=True))
    kept, why = _beside(plan.system_store, ours | own)
    if kept != plan.system_store:
        text = f'{why}. If that is meant, annotate the pod {names.SYSTEM_STORE}: "false"'
        draft.notes.append(Note(container.name, plan.trust.origin, text, is_warning=True, is_loss=True))
    return kept


def _overridden(container: Container, plan: Plan, own: Mapping[str, str]) -> Iterator[str]:
    """Programs prefer our variables to the store, so they stop trusting what the container has put there."""
    kept = {each.name for each in set(container.env or ()).difference(plan.entries)} - plan.displaced
    ours = {each.entry.name for each in plan.variables if each.names_a_file} - (kept - {JAVA_VARIABLE})
    with_pem = [mount for path, mount in own.items() if holds_pem_roots(path)]
    with_java = [mount for path, mount in own.items() if is_in_java_store(path)]
    for mounts, variables in ((with_pem, _PEM_VARIABLES), (with_java, (JAVA_VARIABLE,))):
        if mounts and (in_force := [name for name in variables if name in ours]):
            yield (
                f"sets {', '.join(in_force)}, so programs may stop trusting the CAs in {mounts[0]}."
                f" Add those CAs to the bundle, or list the variables in {names.SKIP_ENV}"
            )


def _beside(store: tuple[PlannedMount, ...], mounts: Mapping[str, str]) -> tuple[tuple[PlannedMount, ...], str]:
    """What is left of the store beside these mounts, and why."""
    if mount := next((mount for path, mount in mounts.items() if is_in_pem_store(path)), None):
        return (), f"leaves the system store alone, because of {mount}"
    if mount := next((mount for path, mount in mounts.items() if is_in_java_store(path)), None):
        without_java = tuple(each for each in store if each.usual.mount.mount_path not in JAVA_FILES)
        return without_java, f"leaves Java's cacerts alone, because of {mount}"
    return store, ""
