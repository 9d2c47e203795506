"""Puts users' text into messages, where it must stay text."""

import difflib
import json
from collections.abc import Iterable
from itertools import islice

_LONGEST_QUOTE = 260  # any valid object name fits
_MOST_CHOICES = 64  # a comparison can take half a millisecond
_as_json = json.JSONEncoder(ensure_ascii=False).encode


class InputError(Exception):
    """Something a user gave us cannot be used. The message says what, and is safe to show as it is."""


def quote(text: object) -> str:
    """In double quotes, with control characters escaped so that they cannot steer a terminal or forge a log line."""
    whole = str(text)
    shortened = whole if len(whole) <= _LONGEST_QUOTE else whole[:_LONGEST_QUOTE] + "..."
    return printable(_as_json(shortened))


def printable(text: str) -> str:
    """For text that is shown without quotes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in islice(choices, _MOST_CHOICES)}
    matches = difflib.get_close_matches(word[:_LONGEST_QUOTE].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append, or nothing."""
    match = closest(word, choices)
    return f" Did you mean {quote(match)}?" if match else ""


def some(items: Iterable[str], most: int = 5) -> str:
    """The first few of a list that may be long."""
    listed = list(items)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
