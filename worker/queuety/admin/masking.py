"""Hiding what looks like a secret in JSON that people are shown."""

import re
from typing import Any

import msgspec

MASK = "••••••"

# The long words count anywhere in a name. The short ones count only whole, so `author` and `passenger` show.
_SECRET = re.compile(
    r"pass(word|wd|phrase|code)|secret|token|credential|authorization|cookie|signature"
    r"|(api|access|private|signing|encryption|license|auth)[^a-z]?key|session[^a-z]?(id|key)"
    r"|(card|account)[^a-z]?(number|no\b)|credit[^a-z]?card"
    r"|\b(pass|pwd|pw|auth|bearer|jwt|otp|pin|cvv|cvc|ssn|dsn)\b"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z0-9])|_")
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}@")
_QUERY_VALUE = re.compile(r"([?&]([\w.-]{1,64})=)[^&#\s]+")
_MOST_DEPTH = 64
_UNREADABLE = "(This text is not JSON, and is hidden because it may hold a secret.)"


def looks_secret(name: str) -> bool:
    return bool(_SECRET.search(_WORD_BREAK.sub(" ", name).lower()))


def masked(value: Any, depth: int = _MOST_DEPTH) -> Any:
    """A copy without the values of such keys, and without the passwords and tokens in URLs."""
    if isinstance(value, str):
        return _masked_urls(value) if "://" in value else value
    if not isinstance(value, dict | list):
        return value
    if not depth:
        return MASK
    if isinstance(value, list):
        return [masked(each, depth - 1) for each in value]
    return {key: MASK if looks_secret(key) else masked(each, depth - 1) for key, each in value.items()}


def masked_payload(payload: Any) -> Any:
    """A payload that is a string is the text of a row that holds no JSON object."""
    if not isinstance(payload, str):
        return masked(payload)
    try:
        return masked(msgspec.json.decode(payload))
    except (msgspec.DecodeError, RecursionError):
        return _UNREADABLE if looks_secret(payload) else masked(payload)


def _masked_urls(text: str) -> str:
    text = _URL_PASSWORD.sub(rf"\1{MASK}@", text)
    return _QUERY_VALUE.sub(lambda found: found[1] + MASK if looks_secret(found[2]) else found[0], text)
