"""Checks of each bundle and identity. With the caller's credentials, they can see Secrets that the webhook cannot."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from webhook.cli.cluster import ClusterSource
from webhook.cli.doctor.certificates import describe_expiry, expiry_problem
from webhook.cli.doctor.report import Finding, Results, Skipped
from webhook.inject.describe import describe
from webhook.inject.pod import Traits
from webhook.kube.errors import ApiError
from webhook.pki.read import read_certificates
from webhook.pki.serving import KeyPair
from webhook.resources.bundle import BundleSpec
from webhook.resources.core import DataKind, DataObject
from webhook.resources.identity import IdentitySpec
from webhook.resources.kinds import BrokenSpec, Resource
from webhook.resources.status import REMEDIES, BundleStatus, Reason
from webhook.resources.text import InputError, quote, some

_FIXES = {
    **REMEDIES,
    Reason.API_MISSING: "Turn on that API and its feature gate, or use a csi or secret source.",
    Reason.TOO_LARGE: "Remove certificates, or turn off java or publicRoots.",
    Reason.CYCLE: "Remove one of the bundle sources that lead in a circle.",
    Reason.EMPTY: "Add a certificate to its sources, or delete it.",
    Reason.SOURCE_MISSING: "Create the source, or correct its name.",
    Reason.SOURCE_INVALID: "Repair the source. Check a CA file with: identity-webhook bundle FILE",
}


class _Reference(NamedTuple):
    kind: DataKind
    name: str
    keys: frozenset[str]


async def check_resources(source: ClusterSource, namespace: str) -> Results:
    await source.state.load_cluster()
    await source.prepare(namespace)
    for resource in sorted(source.state.catalog, key=_subject):
        found = [result async for result in _check_references(source, resource)]
        is_explained = any(isinstance(result, Finding) and result.check == "references" for result in found)
        for result in (*found, *_check_status(resource, is_explained), *_check_host_path(source, resource)):
            yield result


def _subject(resource: Resource) -> str:
    kind, namespace, name = resource.key
    return f"{kind.name} {namespace}/{name}" if namespace else f"{kind.name} {name}"


def _check_status(resource: Resource, is_explained: bool) -> Iterator[Finding]:
    status = resource.status
    ready = status.ready
    if isinstance(resource.spec, BrokenSpec):
        yield Finding("ready", _subject(resource), f"It is invalid: {resource.spec.problem}", "Correct those fields.")
    elif ready and ready.status == "False" and not (is_explained and ready.reason == Reason.SOURCE_MISSING):
        fix = _FIXES.get(ready.reason, "See its status.")
        problem = f"It is not Ready ({ready.reason}). {ready.message.replace(f' {fix}', '')}"
        yield Finding("grants" if ready.reason == Reason.GRANT_MISSING else "ready", _subject(resource), problem, fix)
    if isinstance(status, BundleStatus) and status.earliest_expiry:
        yield from _expiring_ca(resource, datetime.fromisoformat(status.earliest_expiry))


def _expiring_ca(resource: Resource, moment: datetime) -> Iterator[Finding]:
    if problem := describe_expiry(moment, datetime.now(UTC)):
        fix = "Add its successor to the bundle, and remove it once nothing depends on it."
        yield Finding("expiry", _subject(resource), f"One of its certificates {problem}.", fix)


def _check_host_path(source: ClusterSource, resource: Resource) -> Iterator[Finding]:
    spec = resource.spec
    if isinstance(spec, BrokenSpec) or spec.pod_selector is None or not describe(resource, Traits()).uses_host_path:
        return
    strict = [
        quote(each.name)
        for each in source.state.namespaces.values()
        if each.opted_in and each.level_that_forbids_host_paths and resource.is_usable_in(each)
    ]
    if strict:
        problem = (
            f"It mounts a hostPath, which Pod Security forbids in {some(strict)}. Pods that it selects there fail."
        )
        yield Finding("pod-security", _subject(resource), problem, "Narrow its namespaceSelector, or use a Secret.")


async def _check_references(source: ClusterSource, resource: Resource) -> Results:
    namespace = source.state.home_of(resource)
    for kind, name, keys in _references(resource):
        what = f"{kind} {quote(name)} in namespace {quote(namespace)}"
        try:
            found = await source.state.read_data(kind, namespace, name)
        except ApiError as error:
            if error.status != 403:
                raise
            yield Skipped("references", f"You may not read {what}.")
            continue
        if found is None:
            yield Finding(
                "references", _subject(resource), f"{what} does not exist.", "Create it, or correct the name."
            )
        elif missing := sorted(keys - found.contents(kind).keys()):
            fix = f"Add it, or name one that is there: {some(map(quote, found.contents(kind))) or 'none'}."
            yield Finding("references", _subject(resource), f"{what} has no key {some(map(quote, missing))}.", fix)
        else:
            for finding in _check_contents(resource, found, what):
                yield finding


def _references(resource: Resource) -> Iterator[_Reference]:
    spec = resource.spec
    if isinstance(spec, IdentitySpec) and spec.needed_secret:
        yield _Reference("Secret", *spec.needed_secret)
    if isinstance(spec, BundleSpec):
        secrets = [spec.secret, *(source.secret for source in spec.sources)]
        yield from (_Reference("Secret", each.name, frozenset([each.key])) for each in secrets if each)
        maps = [source.config_map for source in spec.sources]
        yield from (_Reference("ConfigMap", each.name, frozenset([each.key])) for each in maps if each)


def _check_contents(resource: Resource, secret: DataObject, what: str) -> Iterator[Finding]:
    """For what is mounted as it is. The controller reads the sources of a merged bundle, and says so in its status."""
    spec, now = resource.spec, datetime.now(UTC)
    try:
        if isinstance(spec, BundleSpec) and spec.secret:
            yield from _expiring_ca(resource, _earliest_expiry(secret.contents("Secret"), spec.secret.key))
        elif isinstance(spec, IdentitySpec) and spec.certificate and (keys := spec.certificate.secret):
            values = secret.contents("Secret")
            certificate = KeyPair(values[keys.cert_key], values[keys.key_key]).check()
            is_renewed = "cert-manager.io/certificate-name" in (secret.metadata.annotations or {})
            if problem := expiry_problem(certificate, now, is_renewed):
                yield Finding("expiry", _subject(resource), f"The certificate in {what} {problem}.", "Renew it.")
            if keys.ca_key:
                yield from _expiring_ca(resource, _earliest_expiry(values, keys.ca_key))
    except InputError as error:
        yield Finding(
            "certificates", _subject(resource), f"In {what}, {error}", "Store the right files in that Secret."
        )


def _earliest_expiry(values: Mapping[str, bytes], key: str) -> datetime:
    try:
        certificates = read_certificates(values[key])
    except InputError as error:
        raise InputError(f"key {quote(key)} {error}.") from error
    if b"-----BEGIN CERTIFICATE-----" not in values[key]:
        raise InputError(
            f"key {quote(key)} is not plain PEM, which TLS clients need. identity-webhook bundle converts it."
        )
    return min(certificate.not_after for certificate in certificates)
