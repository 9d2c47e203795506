"""Finds where `skipEnv` or `purpose` does not do what its author meant, which no pod is warned of."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from webhook.inject.pod import Traits
from webhook.inject.purpose import variable_for
from webhook.inject.types import FILE_VARIABLES, describe
from webhook.inspection.doctor.report import Finding
from webhook.resources.kinds import BrokenSpec, Resource, purpose_of
from webhook.resources.text import closest

_NEAR_MISS = 0.85  # many variables share a long part, such as _CA_BUNDLE
_MOST_CHECKED = 32


def check_variables(subject: str, resource: Resource) -> Iterator[Finding]:
    spec, purpose = resource.spec, purpose_of(resource)
    if isinstance(spec, BrokenSpec) or not (spec.skip_env or purpose):
        return
    unskipped = describe(replace(resource, spec=msgspec.structs.replace(spec, skip_env=())), Traits())
    own = {variable.name for variable in unskipped.env}
    renamed = {name: new for name in FILE_VARIABLES - own if (new := variable_for(purpose, name)) in own}

    skippable = own | unskipped.remove_env | unskipped.rivals
    for name in [name for name in spec.skip_env if name not in skippable][:_MOST_CHECKED]:
        if meant := renamed.get(name) or closest(name, sorted(skippable), _NEAR_MISS):
            yield Finding("variables", subject, f"Its skipEnv lists {name}, which it does not set.", f"List {meant}.")

    fixes = {name: f"Write $({new})." for name, new in renamed.items()}
    fixes |= dict.fromkeys(own.intersection(spec.skip_env), "Write its value in place of the reference.")
    for extra in spec.env:
        text = "" if extra.name in spec.skip_env else extra.value.replace("$$", "")
        if unset := next((name for name in sorted(fixes) if f"$({name})" in text), None):
            yield Finding(
                "variables", subject, f"Its {extra.name} refers to {unset}, which it does not set.", fixes[unset]
            )
