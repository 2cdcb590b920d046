"""JSON and its types as text. They have a column each, and travel between them packed in one string.

Another program may rewrite the JSON and leave the types. So each shape is stored with a checksum of the value
that it describes, and is ignored once that has changed.
"""

import json
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from queuety.jobs.payloads import shapes
from queuety.jobs.payloads.shapes import Shape

Shapes = Mapping[str, Shape | None]  # by field

SEPARATOR = "\x1f"  # which no JSON has


class _Stored(msgspec.Struct, array_like=True, omit_defaults=True):
    checksum: int
    shape: Shape | None
    is_default: bool = False  # of a class job's field, so a worker whose class lacks that may ignore it


_read_types = msgspec.json.Decoder(dict[str, _Stored]).decode


def dump(plain: object) -> str:
    """In ASCII, so that the text survives a caller's connection in any character set."""
    text = msgspec.json.encode(plain)
    return text.decode() if text.isascii() else json.dumps(plain, separators=(",", ":"))


def dump_types(fields: Mapping[str, Any], found: Shapes, defaults: Collection[str] = ()) -> str | None:
    stored = {
        name: _Stored(_checksum(fields[name]), kept, name in defaults)
        for name in (*found, *defaults)
        if (kept := shapes.storable(found.get(name))) or name in defaults
    }
    return dump(msgspec.to_builtins(stored)) if stored else None


def load_types(fields: Mapping[str, Any], types: str | None) -> Shapes:
    return {name: each.shape for name, each in _load(fields, types).items()} if types else {}


def load_defaults(fields: Mapping[str, Any], types: str | None) -> list[str]:
    return [name for name, each in _load(fields, types).items() if each.is_default] if types else []


def _load(fields: Mapping[str, Any], types: str) -> dict[str, _Stored]:
    try:
        stored = _read_types(types)
    except (msgspec.DecodeError, RecursionError):
        return {}
    return {
        name: each
        for name, each in stored.items()
        if name in fields and each.checksum == _checksum(fields[name])
    }


def pack(text: str, types: str | None) -> str:
    return f"{text}{SEPARATOR}{types}" if text and types else text


def unpack(packed: str) -> tuple[str, str | None]:
    text, _, types = packed.partition(SEPARATOR)
    return text, types or None


def _checksum(plain: object) -> int:
    return zlib.crc32(json.dumps(plain).encode())
