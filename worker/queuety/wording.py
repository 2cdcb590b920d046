"""Numbers and users' text in sentences."""

import re
from collections.abc import Sequence

_NEVER_BY_CHANCE = 12  # characters
_DAY, _HOUR, _MINUTE = ("d", 86400), ("h", 3600), ("min", 60)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {count(len(names) - most, 'other')}" if names[most:] else "")


def span(seconds: float) -> str:
    """As options take it."""
    return "".join(f"{number}{unit[0]}" for number, unit in in_units(seconds))


def in_units(seconds: float) -> list[tuple[int, str]]:
    """In the largest unit that it has twice. Days and hours also get what is left, in the next."""
    for (unit, size), (smaller, its_size) in (_DAY, _HOUR), (_HOUR, _MINUTE):
        if seconds >= 2 * size:
            whole, left = int(seconds // size), int(seconds % size // its_size)
            return [(whole, unit), *[(left, smaller)] * bool(left)]
    return [(int(seconds // 60), "min")] if seconds >= 120 else [(int(seconds), "s")]


def shortened(text: str, most: int = 200) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-most // 2 :]}"


def without_secret(text: str, secret: str, mask: str) -> str:
    """A short one may be part of a word or a path by chance, and a mask there would tell what it is."""
    whole = rf"(?<![\w./-]){re.escape(secret)}(?!\w|[.:/-]\w)"
    return re.sub(re.escape(secret) if len(secret) >= _NEVER_BY_CHANCE else whole, lambda _: mask, text)
