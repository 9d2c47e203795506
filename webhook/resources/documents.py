"""Reads and writes manifests so that every scalar means what it means to kubectl."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, NoReturn

import msgspec
import yaml

from webhook.resources.core import Json
from webhook.resources.text import InputError, printable, quote

LARGEST_FILE = 32 * 2**20
_DEEPEST = 100
_MOST_NODES = 2_000_000  # after aliases expand

_SLIPS = {"\t": "a tab", "\u00a0": "a no-break space", "```": "a Markdown fence", "{{": "an unrendered template"}

_TAG = "tag:yaml.org,2002:"
_TRUE = ("y", "yes", "true", "on")
_DIGITS = "-+0123456789."
# Unlike PyYAML's: y and n are booleans, 0o17 and 1e3 are numbers, and dates and 12:30 are text.
_SCALARS = (
    ("bool", "[yYnN]|[Yy]es|YES|[Nn]o|NO|[Tt]rue|TRUE|[Ff]alse|FALSE|[Oo]n|ON|[Oo]ff|OFF", "yYnNtTfFoO"),
    ("int", "[-+]?(0[bB][01_]+|0[oO]?[0-7_]*[0-7]_*|0[xX][0-9a-fA-F_]+|0_*|[1-9][0-9_]{0,30})", _DIGITS),
    ("float", r"[-+]?(\.[0-9][0-9_]*|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?", _DIGITS),
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("merge", "<<", "<"),
)


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if id(node) not in self.merged else ():
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{quote(key.value)} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        fields = super().construct_mapping(node, deep)
        return {key if isinstance(key, str) else json.dumps(key): value for key, value in fields.items()}

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        earlier = list(takewhile(lambda pair: pair[0].tag != f"{_TAG}merge", node.value))
        if len(earlier) < len(node.value):
            self.merged = self.merged | {id(node)}  # from now on, a key that overrides another looks like a repeat
            node.value = node.value[len(earlier) :]
            super().flatten_mapping(node)
            node.value = earlier + node.value  # for kubectl, a merge overrides the keys above it

    merged: frozenset[int] = frozenset()


class _Dumper(yaml.CSafeDumper):
    """Quotes text that either kubectl or PyYAML would take for something else."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int:
    text = node.value.replace("_", "")
    return int(text, 8 if re.fullmatch("[-+]?0[0-7]+", text) else 0)


def _number(text: str) -> float | str:
    number = float(text.replace("_", ""))
    if math.isinf(number):
        return text
    return int(number) if number.is_integer() and abs(number) < 2**63 else number  # JSON has one kind of number


def _unknown_tag(loader: _Loader, tag: str, node: yaml.Node) -> NoReturn:
    """PyYAML would quote it, and it is usually a password."""
    raise yaml.MarkedYAMLError(problem="a value that starts with ! needs quotes", problem_mark=node.start_mark)


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar(f"{_TAG}str", text, "|" if "\n" in text else None)


for _name, _pattern, _first in _SCALARS:
    for _resolver in (_Loader, _Dumper):
        _resolver.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})\\Z"), list(_first))
_Loader.add_constructor(f"{_TAG}bool", lambda _, node: str(node.value).lower() in _TRUE)
_Loader.add_constructor(f"{_TAG}int", _whole_number)
_Loader.add_constructor(f"{_TAG}float", lambda _, node: _number(node.value))
_Loader.add_constructor(f"{_TAG}timestamp", lambda _, node: node.value)
_Loader.add_multi_constructor("", _unknown_tag)
_Dumper.add_representer(str, _text)
# kubectl drops every underscore before it looks for a number, and takes a sign after 0b.
_Dumper.add_implicit_resolver(f"{_TAG}int", re.compile(r"(?:0b[-+].*|[-+.\w]*_[-+.\w]*)\Z"), list(_DIGITS))


def load_documents(data: bytes, source: str) -> list[Json]:
    """The documents of YAML or JSON, each a mapping. Empty ones are left out."""
    if len(data) > LARGEST_FILE:
        raise InputError(f"{source} is larger than {LARGEST_FILE // 2**20} MiB.")
    try:
        text = data.decode(json.detect_encoding(data)).replace("\n\ufeff", "\n")  # joined files each have a BOM
        # Through JSON, as kubectl does. Each use of an alias becomes a copy, so that a patch changes only one.
        documents = msgspec.json.decode(msgspec.json.encode([each for each in _parse(text) if each is not None]))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: this is not UTF-8. Save the file as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        raise InputError(source + _located(error, text)) from error
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{source}: {printable(str(error).splitlines()[0])}.") from error
    except RecursionError as error:
        raise InputError(f"{source} is nested more than {_DEEPEST} deep.") from error
    for number, document in enumerate(documents, 1):
        if not isinstance(document, dict):
            raise InputError(f"{source}, document {number}: this is not a Kubernetes object.")
    return list(documents)


def dump_documents(documents: Iterable[Json]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _located(error: yaml.MarkedYAMLError, text: str) -> str:
    """Never quotes the line, which may hold a Secret's value."""
    problem = printable(str(error.problem))
    if not error.problem_mark:
        return f": {problem}."
    line = error.problem_mark.line
    near = "\n".join(text.split("\n")[max(0, line - 1) : line + 1])
    hint = next((f" Look for {name} there." for sign, name in _SLIPS.items() if sign in near), "")
    return f", line {line + 1}: {problem}.{hint}"


def _parse(text: str) -> list[Any]:
    if re.match(r'\s*\{\s*"', text):
        with suppress(json.JSONDecodeError):  # JSON objects with --- between them are YAML
            return [_within_depth(document) for document in _json_stream(text)]
    _check_size(text)
    return list(yaml.load_all(text, _Loader))


def _json_stream(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=_number), 0
    while start := _NEXT_VALUE.search(text, position):
        document, position = decoder.raw_decode(text, start.start())
        yield document


_NEXT_VALUE = re.compile(r"\S")


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError(f"{quote(Counter(key for key, _ in pairs).most_common(1)[0][0])} is given twice")
    return fields


def _within_depth(value: Any, depth: int = 0) -> Any:
    if depth > _DEEPEST:
        raise RecursionError
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _within_depth(item, depth + 1)
    return value


def _check_size(text: str) -> None:
    """The parser that builds values recurses in C, and aliases can make a short file enormous."""
    nodes, sizes = 0, dict[str, int]()
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, nodes))
            sizes[event.anchor or ""] = _MOST_NODES  # an alias inside it would never end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor or ""] = nodes - start
        nodes += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > _DEEPEST:
            raise RecursionError
        if nodes > _MOST_NODES:
            raise ValueError(f"it expands to more than {_MOST_NODES:,} values")
