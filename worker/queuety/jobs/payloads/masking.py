"""Hiding what looks like a secret in JSON that people are shown."""

import re
from functools import reduce
from itertools import pairwise
from typing import Any

import msgspec

from queuety.jobs.payloads import opaque

MASK = "••••••"
ITEM_OF = "item_of"  # beside an `item`, the name of the list that it is from

_HARMLESS_KEYS = (
    "order|cache|sort|partition|idempotency|unique|primary|foreign|lock|routing|public|object|file|3"
)
# The long words count anywhere in a name. The short ones count only whole, so `author` and `passenger` show.
_SECRET = re.compile(
    r"pass(word|wd|phrase|code)|secret|token|credential|authorization|cookie|signature"
    r"|(api|access|private|auth)key|session ?id|(card|account) ?(number|no\b)|credit ?card"
    r"|\b(pass|pwd|pw|auth|bearer|jwt|otp|pin|cvv|cvc|ssn|dsn|sig)\b"
    rf"|\b(?!({_HARMLESS_KEYS}) )\w+ keys?\b"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z])(?=[A-Z][a-z])|[\W_]+")
_URL_LOGIN = re.compile(r"://(?:([^/\s:@]{0,200}:)(?!\d+/)[^\s]{1,500}|[^/\s:@]{1,500})@")
# Each finds a name, the sign after it, and the quote that opens its value.
_NAME = r"([\w.-]{1,64})(?:]|%5D)?"
_IN_TEXT = re.compile(rf"""(?<![\w.-]){_NAME}( ?= ?|%3D|\\?["']: *|: +)(\\?["']|)""")
_IN_COMMAND = re.compile(rf"""(?<!\S)--(?!no-){_NAME}( ) *(["']?)(?!-)""")
_IN_XML = re.compile(rf"<(?:\w+:)?{_NAME}(?: [^<>]{{0,200}})?(>)()")
_IN_URL = re.compile(rf"(?:[?&#;[]|%3F|%26|%5B){_NAME}(=|%3D)()")
_WORD = re.compile(r"""(?:[^&#;\s'"]|['"](?=\w))+""")
_VALUES = {
    '"': re.compile(r'(?:[^"\\]|\\.)+'),
    "'": re.compile(r"(?:[^'\\]|\\.)+"),
    '\\"': re.compile(r'(?:(?!\\").)+'),
    ">": re.compile(r"(?:<!\[CDATA\[)?[^<]+"),
    ":": re.compile(r"""(?:(?!['"] )[^\n}])+"""),
}
_MOST_DEPTH = 64
_UNREADABLE = "(This text is not JSON, and is hidden because it may hold a secret.)"


def looks_secret(name: object) -> bool:
    return isinstance(name, str) and bool(_SECRET.search(_WORD_BREAK.sub(" ", name).lower()))


def masked(value: Any, depth: int = _MOST_DEPTH, *, name: object = "") -> Any:
    """A copy without the values of such names: as keys, in pairs, and inside text. `name` is its own."""
    if looks_secret(name):
        return MASK
    if not isinstance(value, dict | list | str):
        return value
    if not depth:
        return MASK
    if isinstance(value, str):
        return _masked_text(value, depth)
    if isinstance(value, list):
        if len(value) == 2 and _names_a_secret(value[0]):
            return [value[0], MASK]
        return [masked(each, depth - 1, name=_option(before)) for before, each in pairwise([None, *value])]
    if isinstance(args := value.get("args"), list) and not value.keys().isdisjoint(("kwargs", "enqueued_at")):
        value = value | {"args": _by_position(args, value.get("arg_names"))}
    label = next(
        (each for key, each in value.items() if _ends(key, "name", "key") and _names_a_secret(each)), ""
    )
    names = {"item": value.get(ITEM_OF, ""), "number": f"{name} number"}
    return {
        key: masked(each, depth - 1, name=label if label and _ends(key, "value") else names.get(key, key))
        for key, each in value.items()
    }


def masked_payload(payload: Any) -> Any:
    """A payload that is a string is the text of a row, which may hold no JSON."""
    if not isinstance(payload, str):
        return masked(payload)
    try:
        return masked(opaque.without_content(msgspec.json.decode(payload)))
    except (msgspec.DecodeError, RecursionError):
        return _UNREADABLE if looks_secret(payload) else masked(payload)


def masked_urls(text: str) -> str:
    """For a text that may quote code, in which `token=token` is no secret."""
    return _masked_values(_masked_logins(text), _IN_URL)


def _by_position(args: list[Any], names: object) -> list[Any]:
    """A task's. Where the name of one is not known, any but a number may be a secret."""
    known = names if isinstance(names, list) else []
    return [
        MASK if (looks_secret(known[n]) if n < len(known) else isinstance(each, str)) else each
        for n, each in enumerate(args)
    ]


def _names_a_secret(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[\w.-]{1,64}", value)) and looks_secret(value)


def _ends(key: object, *words: str) -> bool:
    return isinstance(key, str) and key.lower().endswith(words)


def _option(word: object) -> object:
    """The name that a word of a command gives to the next."""
    return word if _names_a_secret(word) and re.match("--(?!no-)", str(word)) else ""


def _masked_text(text: str, depth: int) -> str:
    if text.lstrip().startswith(("{", "[")) and (inner := _parsed(text)) is not None:
        shown = masked(inner, depth - 1)
        return text if shown == inner else msgspec.json.encode(shown).decode()
    return reduce(_masked_values, (_IN_TEXT, _IN_COMMAND, _IN_XML), _masked_logins(text))


def _masked_logins(text: str) -> str:
    return _URL_LOGIN.sub(lambda found: f"://{found[1] or ''}{MASK}@", text) if "://" in text else text


def _parsed(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None


def _masked_values(text: str, named: re.Pattern[str]) -> str:
    """Each name is looked at, also one inside another's value, as in next=/reset?token=..."""
    pieces: list[str] = []
    shown_to = 0
    for found in named.finditer(text):
        name, sign, quote = found.groups()
        is_secret = found.start() >= shown_to and (
            f"{name}{sign}{quote}".lower() == "key=" or looks_secret(name)
        )
        if is_secret and (value := _VALUES.get(quote or sign.strip()[-1:], _WORD).match(text, found.end())):
            pieces += (text[shown_to : found.end()], MASK)
            shown_to = value.end()
    return "".join([*pieces, text[shown_to:]])
