"""Hiding what looks like a secret in JSON that people are shown."""

import re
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
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]{1,64})=(?=[^&#;\s])")
_IN_QUERY = re.compile(r"(?<=[?&])([\w.-]{1,64})=(?=[^&#;\s])")
_VALUE = re.compile(r"[^&#;\s]+")
_MOST_DEPTH = 64
_UNREADABLE = "(This text is not JSON, and is hidden because it may hold a secret.)"


def looks_secret(name: object) -> bool:
    return isinstance(name, str) and bool(_SECRET.search(_WORD_BREAK.sub(" ", name).lower()))


def masked(value: Any, depth: int = _MOST_DEPTH) -> Any:
    """A copy without the values of such names: as keys, in pairs, and in URLs, forms or JSON inside text."""
    if not isinstance(value, dict | list | str):
        return value
    if not depth:
        return MASK
    if isinstance(value, str):
        return _masked_text(value, depth)
    if isinstance(value, list):
        is_pair = len(value) == 2 and _names_a_secret(value[0])
        return [value[0], MASK] if is_pair else [masked(each, depth - 1) for each in value]
    if isinstance(args := value.get("args"), list) and not value.keys().isdisjoint(("kwargs", "enqueued_at")):
        value = value | {"args": _by_position(args, value.get("arg_names"))}
    if "item" in value and looks_secret(value.get(ITEM_OF)):
        value = value | {"item": MASK}
    is_pair = _names_a_secret(value.get("name")) or _names_a_secret(value.get("key"))
    return {
        key: MASK if looks_secret(key) or (is_pair and key == "value") else masked(each, depth - 1)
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
    return _masked_assignments(_masked_logins(text), _IN_QUERY)


def _by_position(args: list[Any], names: object) -> list[Any]:
    """A task's. Where the name of one is not known, any but a number may be a secret."""
    known = names if isinstance(names, list) else []
    return [
        MASK if (looks_secret(known[n]) if n < len(known) else isinstance(each, str)) else each
        for n, each in enumerate(args)
    ]


def _names_a_secret(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[\w.-]{1,64}", value)) and looks_secret(value)


def _masked_text(text: str, depth: int) -> str:
    if text.startswith(("{", "[")) and (inner := _parsed(text)) is not None:
        shown = masked(inner, depth - 1)
        return text if shown == inner else msgspec.json.encode(shown).decode()
    text = _masked_logins(text)
    return _masked_assignments(text, _ASSIGNMENT) if "=" in text else text


def _masked_logins(text: str) -> str:
    return _URL_LOGIN.sub(lambda found: f"://{found[1] or ''}{MASK}@", text) if "://" in text else text


def _parsed(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None


def _masked_assignments(text: str, assignment: re.Pattern[str]) -> str:
    """Each name is looked at, also one inside another's value, as in next=/reset?token=..."""
    pieces: list[str] = []
    shown_to = 0
    for found in assignment.finditer(text):
        is_secret = found.start() >= shown_to and (found[1].lower() == "key" or looks_secret(found[1]))
        if is_secret and (value := _VALUE.match(text, found.end())):
            pieces += (text[shown_to : found.end()], MASK)
            shown_to = value.end()
    return "".join([*pieces, text[shown_to:]])
