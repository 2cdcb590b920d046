"""Masking, in an error or any other text, what is masked in a job's arguments."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from queuety.jobs.payloads.masking import MASK, masked
from queuety.wording import without_secret

_SHORTEST, _SMALLEST = 4, 100_000  # anything less is in many a text by chance
_WORD = re.compile(r"\S{8,}")
_MADE_UP = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{8,}")  # and so in no other word by chance
_MOST_DEPTH = 64


def masker(*values: Any) -> Callable[[str], str]:
    """A function that masks each of their secrets, also where the text has it quoted or encoded."""
    found: set[str] = set()
    with suppress(Exception):  # of an argument's own code
        for secret in (each for value in values for each in _secrets(value, masked(value))):
            found.update(each for part in (secret, *_WORD.findall(secret)) for each in _spellings(part))
    longest_first = sorted((each for each in found if len(each) >= _SHORTEST), key=len, reverse=True)

    def mask(text: str) -> str:
        for secret in longest_first:
            if secret in text:
                is_plain = _MADE_UP.fullmatch(secret)
                text = text.replace(secret, MASK) if is_plain else without_secret(text, secret, MASK)
        return text

    return mask


def _spellings(text: str) -> set[str]:
    raw = text.encode(errors="replace")
    quoted = repr(text)[1:-1], repr(raw)[2:-1], json.dumps(text)[1:-1]
    return {text, *quoted, quote(raw), quote(raw, safe=""), quote_plus(raw), unquote(text)}


def _secrets(value: Any, shown: Any, depth: int = _MOST_DEPTH) -> Iterator[str]:
    if isinstance(value, dict | list) and depth:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _secrets(each, MASK if shown == MASK else shown[key], depth - 1)
    elif isinstance(value, str) and shown == MASK:
        yield value
    elif isinstance(value, str) and value != shown:
        try:
            yield from _secrets(json.loads(value), json.loads(shown), depth - 1)
        except ValueError:
            yield from _gaps(value, shown)
    elif type(value) is int and shown is MASK and _SMALLEST <= value < 10**30:
        yield str(value)


def _gaps(text: str, shown: str) -> Iterator[str]:
    """What each mask stands for."""
    first, *others = shown.split(MASK)
    start = len(first)
    for following in others:
        end = text.find(following, start) if following else len(text)
        yield text[start:end]
        start = end + len(following)
