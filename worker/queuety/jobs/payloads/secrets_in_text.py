"""Masking, in an error or any other text, what is masked in a job's arguments."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from queuety.jobs.payloads.masking import MASK, looks_secret, masked, masked_urls
from queuety.wording import without_secret

_SHORTEST, _SMALLEST = 4, 100_000  # anything less is in many a text by chance
_LONG = 8
_PART = re.compile(r"[^\s@]+")
_MADE_UP = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}")  # and so in no other word by chance
_LABEL = re.compile(r"[\w.-]{1,64}[:=]\Z")
_MOST_DEPTH = 64


def masker(*values: Any) -> Callable[[str], str]:
    """A function that masks each of their secrets, also where the text has it quoted or encoded.

    It masks those in any URL too, since a library's error quotes one that the job took from its settings.
    """
    found: dict[str, str] = {}
    for value in values:
        with suppress(Exception):  # of an argument's own code
            tree = _as_tree(value, {})
            for secret, shown in _secrets(tree, masked(tree)):
                found |= dict.fromkeys(_spellings(secret), shown)
    longest_first = sorted((each for each in found if len(each) >= _SHORTEST), key=len, reverse=True)

    def mask(text: str) -> str:
        for secret in longest_first:
            if secret in text:
                replace = str.replace if _MADE_UP.fullmatch(secret) else without_secret
                text = replace(text, secret, found[secret])
        return masked_urls(text)

    return mask


def _as_tree(value: Any, seen: dict[int, object], depth: int = _MOST_DEPTH) -> Any:
    """With each container once, since a job may have linked its own in circles."""
    if not isinstance(value, dict | list | tuple):
        return value
    if id(value) in seen or not depth:
        return None
    seen[id(value)] = value
    if isinstance(value, dict):
        return {key: _as_tree(each, seen, depth - 1) for key, each in value.items()}
    return [_as_tree(each, seen, depth - 1) for each in value]


def _spellings(text: str) -> set[str]:
    raw = text.encode(errors="replace")
    quoted = repr(text)[1:-1], repr(raw)[2:-1], json.dumps(text)[1:-1]
    return {text, *quoted, quote(raw), quote(raw, safe=""), quote_plus(raw), unquote(text)}


def _secrets(
    value: Any, shown: Any, name: object = "", depth: int = _MOST_DEPTH
) -> Iterator[tuple[str, str]]:
    """Each with what stands for it. `name` is None for a harmless one within a value that is masked whole."""
    if isinstance(value, dict | list) and depth:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if shown == MASK:
                yield from _secrets(each, MASK, key if looks_secret(key) else None, depth - 1)
            else:
                yield from _secrets(each, shown[key], key, depth - 1)
    elif isinstance(value, str) and value != shown:
        yield from _in_text(value, shown, name, depth)
    elif type(value) is int and shown is MASK and _SMALLEST <= value < 10**30:
        is_count = "tokens" in str(name).lower()
        if name is not None and not is_count:
            yield str(value), MASK


def _in_text(text: str, shown: str, name: object, depth: int) -> Iterator[tuple[str, str]]:
    """Of its parts only those count that are no ordinary words."""
    if name is not None:
        yield text, shown
    with suppress(ValueError):
        yield from _secrets(json.loads(text), json.loads(shown), name, depth - 1)
        return
    for before, gap in _gaps(text, shown):
        if label := _LABEL.search(before[-65:]):  # after it, even an ordinary word is the secret
            yield label[0] + gap, label[0] + MASK
        parts = (gap, *_PART.findall(gap))
        is_long = shown != MASK and len(gap) >= _LONG
        yield from ((each, MASK) for each in parts if _MADE_UP.fullmatch(each) or (is_long and each is gap))


def _gaps(text: str, shown: str) -> Iterator[tuple[str, str]]:
    """For each mask, the text before it and what it stands for."""
    pieces = shown.split(MASK)
    start = len(pieces[0])
    for before, following in pairwise(pieces):
        end = text.find(following, start) if following else len(text)
        yield before, text[start:end]
        start = end + len(following)
