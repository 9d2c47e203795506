"""Derives an OpenAPI schema from a model. The CRDs publish it, and the file loader checks against it."""

import inspect
from functools import cache
from typing import Any

from msgspec import inspect as types

from webhook.resources.core import Json
from webhook.resources.fields import Model
from webhook.resources.rules import Scope

RULES = "x-kubernetes-validations"


@cache
def schema_of(model: type[Model], scope: Scope) -> Json:
    """Entries under RULES are still `Rule` objects. A model's defaults stay out: users store only what they wrote."""
    return _describe(types.type_info(model), scope)


def _describe(node: types.Type, scope: Scope) -> Json:
    match node:
        case types.Metadata(type=inner, extra_json_schema=extra):
            return _describe(inner, scope) | (extra or {})
        case types.UnionType(types=members):
            (present,) = (member for member in members if not isinstance(member, types.NoneType))
            return _describe(present, scope)
        case types.StructType():
            return _describe_model(node, scope)
        case types.VarTupleType():
            items = _describe(node.item_type, scope)
            return _set(type="array", items=items, minItems=node.min_length, maxItems=node.max_length)
        case types.DictType():
            values = _describe(node.value_type, scope)
            return _set(type="object", additionalProperties=values, maxProperties=node.max_length)
        case types.StrType():
            return _set(type="string", pattern=node.pattern, minLength=node.min_length, maxLength=node.max_length)
        case types.LiteralType():
            return _set(type="string", enum=list(node.values))
        case types.IntType():
            return _set(type="integer", format="int64", minimum=node.ge, maximum=node.le)
        case types.BoolType():
            return _set(type="boolean")
    raise TypeError(f"no schema for {node}")


def _describe_model(node: types.StructType, scope: Scope) -> Json:
    assert issubclass(node.cls, Model)
    return _set(
        type="object",
        description=inspect.cleandoc(node.cls.__doc__ or "") or None,
        properties={field.encode_name: _describe(field.type, scope) for field in node.fields},
        required=[field.encode_name for field in node.fields if field.required] or None,
        **{RULES: [rule for rule in node.cls.rules if rule.scope in (None, scope)] or None},
    )


def _set(**keywords: Any) -> Json:
    return {keyword: value for keyword, value in keywords.items() if value is not None}
