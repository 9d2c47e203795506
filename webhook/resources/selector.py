"""Kubernetes label selectors."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from webhook.resources.fields import LabelKey, LabelValue, Model
from webhook.resources.rules import Rule, is_filled, is_in

_COMPARES = is_in("operator", "In", "NotIn")
# As in Kubernetes' own selectors. A null, which a template easily leaves, would otherwise be dropped, and match all.
_NULL_IS_EMPTY = Meta(extra_json_schema={"default": ""})


class Requirement(Model, frozen=True, kw_only=True):
    """A condition on one label."""

    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Annotated[tuple[LabelValue, ...], Meta(max_length=1024)] = ()

    rules = (
        Rule(_COMPARES.implies(is_filled("values")), "is required for In and NotIn", "values"),
        Rule(is_filled("values").implies(_COMPARES), "must be empty for Exists and DoesNotExist", "values"),
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        match self.operator:
            case "In":
                return labels.get(self.key) in self.values
            case "NotIn":
                return labels.get(self.key) not in self.values
            case "Exists":
                return self.key in labels
            case "DoesNotExist":
                return self.key not in labels

    def __str__(self) -> str:
        values = ",".join(self.values)
        forms = {"In": f"{self.key} in ({values})", "NotIn": f"{self.key} notin ({values})", "Exists": self.key}
        return forms.get(self.operator, f"!{self.key}")


class Selector(Model, frozen=True, kw_only=True):
    """Matches when every part does, so an empty one matches everything."""

    match_labels: Annotated[dict[str, Annotated[LabelValue, _NULL_IS_EMPTY]], Meta(max_length=64)] = {}
    match_expressions: Annotated[tuple[Requirement, ...], Meta(max_length=64)] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and (
            not self.match_expressions or all(requirement.matches(labels) for requirement in self.match_expressions)
        )

    def __str__(self) -> str:
        pairs = [f"{key}={value}" for key, value in self.match_labels.items()]
        return ",".join([*pairs, *map(str, self.match_expressions)]) or "{}"
