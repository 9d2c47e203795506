"""Describes a resource: its type says what it needs, and the shared fields say the rest."""

from dataclasses import replace
from functools import lru_cache

from webhook.inject.injection import Injection, Setting, Template, Variable
from webhook.inject.pod import Traits
from webhook.inject.types import aws, azure, bundle, certificate, gcp, token
from webhook.resources.bundle import BundleSpec
from webhook.resources.identity import IdentitySpec
from webhook.resources.kinds import Resource
from webhook.resources.status import BundleStatus


@lru_cache(maxsize=2048)
def describe(resource: Resource, traits: Traits) -> Injection:
    spec = resource.spec
    injection = _by_type(resource, traits)
    extra = {variable.name: Variable(variable.name, Template(variable.value)) for variable in spec.env}
    return replace(
        injection,
        env=[*(variable for variable in injection.env if variable.name not in extra), *extra.values()],
        origin=resource.origin,
        type=spec.type,
        digest=(resource.status.digest or "") if isinstance(resource.status, BundleStatus) else "",
        on_conflict=spec.on_conflict,
        remove_env=frozenset(spec.remove_env),
    )


def _by_type(resource: Resource, traits: Traits) -> Injection:
    spec = resource.spec
    setting = Setting(resource.generated_name, spec.mount_path, not resource.key.namespace, traits.has_fs_group)
    if isinstance(spec, BundleSpec):
        return bundle.describe(spec, resource.key.name, setting)
    assert isinstance(spec, IdentitySpec)
    if spec.certificate:
        return certificate.describe(spec.certificate, setting)
    if spec.azure:
        return azure.describe(spec.azure, setting)
    if spec.aws:
        return aws.describe(spec.aws, setting)
    if spec.gcp:
        return gcp.describe(spec.gcp, setting, traits.windows)
    assert spec.token
    return token.describe(spec.token, setting)
