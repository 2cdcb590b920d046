"""The one conversion of arguments, results, steps and state: to plain JSON with its types, and back.

`plain.py` flattens a value, and `shapes.py` restores it. `conversion.py` lets an annotation have its say, and
`arrival.py` refuses what would come out changed.
"""

import reprlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from queuety.errors import PayloadError, Unstorable
from queuety.jobs.payloads import arrival, packing, shapes
from queuety.jobs.payloads.packing import Shapes
from queuety.jobs.payloads.plain import MAX_DEPTH, Flattener, NotJson, TooMany, flatten
from queuety.jobs.payloads.shapes import Changed, Typed
from queuety.models import MAX_PAYLOAD_BYTES
from queuety.wording import shortened

Payload = dict[str, Any]
Fields = dict[str, Typed]

MAX_METADATA_BYTES = 8 * 1024

_UNFIT = (NotJson, TooMany, RecursionError, OverflowError, TypeError, ValueError)
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, or holds itself; flatten it"
_WHOLE = ""  # the name of a single value among its types


class Encoded(NamedTuple):
    text: str
    types: str | None
    shapes: Shapes  # unlike the types, these tell which values need an annotation

    @property
    def packed(self) -> str:
        return packing.pack(self.text, self.types)


def encode(
    payload: object,
    noun: str = "payload",
    most_bytes: int = MAX_PAYLOAD_BYTES,
    defaults: Collection[str] = (),
) -> Encoded:
    if not isinstance(payload, Mapping):
        raise PayloadError(f"a {noun} must map names to values, not be {reprlib.repr(payload)}")
    flattener, plain, found = Flattener(most_bytes), {}, {}
    for key, value in payload.items():
        if not isinstance(key, str):
            raise PayloadError(f"{noun} keys must be strings, not {reprlib.repr(key)}")
        try:
            name, flat = flattener.name(key), flattener.flat(value)
        except _UNFIT as error:
            raise _unfit(f"{noun} field {reprlib.repr(key)}", error, most_bytes) from None
        if type(flat) is Typed:
            flat, found[name] = flat.plain, flat.shape
        plain[name] = flat
    types = packing.dump_types(plain, found, defaults) if found or defaults else None
    return _within(Encoded(packing.dump(plain), types, found), noun, most_bytes)


def encode_value(value: object, noun: str, most_bytes: int) -> Encoded:
    try:
        typed = flatten(value, most_bytes)
    except _UNFIT as error:
        raise _unfit(f"the {noun}", error, most_bytes) from None
    found = {_WHOLE: typed.shape} if typed.shape else {}
    types = packing.dump_types({_WHOLE: typed.plain}, found) if found else None
    return _within(Encoded(packing.dump(typed.plain), types, found), noun, most_bytes)


def as_plain(value: object) -> object:
    """What a payload's JSON would hold for it."""
    return decode(encode({_WHOLE: value}).text)[_WHOLE]


def why_not_json(value: object, most_bytes: int) -> NotJson | None:
    """For a value that has no JSON at all. One that is only too large has."""
    with suppress(*_UNFIT):
        try:
            flatten(value, most_bytes)
        except NotJson as error:
            return error
    return None


def pack(payload: Any, noun: str, most_bytes: int = MAX_PAYLOAD_BYTES) -> str:
    """For fields that are read with no annotations. It refuses what only an annotation could restore."""
    encoded = encode(payload, noun, most_bytes)
    _require_unchanged(payload, decode(encoded.text) if encoded.shapes else {}, encoded.shapes, noun)
    return encoded.packed


def pack_value(value: object, noun: str, most_bytes: int) -> str:
    """As `pack`, for a single value."""
    encoded = encode_value(value, noun, most_bytes)
    if encoded.shapes:
        _require_unchanged({_WHOLE: value}, {_WHOLE: msgspec.json.decode(encoded.text)}, encoded.shapes, noun)
    return encoded.packed


def pack_fields(fields: Fields) -> str:
    """For what has been checked already."""
    plain = {name: each.plain for name, each in fields.items()}
    types = packing.dump_types(plain, {name: each.shape for name, each in fields.items()})
    return packing.pack(packing.dump(plain), types)


def unpack_fields(packed: str) -> Fields:
    text, types = packing.unpack(packed)
    return with_types(decode(text), types)


def with_types(payload: Payload, types: str | None) -> Fields:
    found = packing.load_types(payload, types)
    return {name: Typed(plain, found.get(name)) for name, plain in payload.items()}


def unpack_value(packed: str) -> Typed:
    text, types = packing.unpack(packed)
    plain = msgspec.json.decode(text)
    return Typed(plain, packing.load_types({_WHOLE: plain}, types).get(_WHOLE))


def restored(fields: Fields) -> Payload:
    return {name: each.restored() for name, each in fields.items()}


def restored_value(packed: str | None) -> Any:
    return unpack_value(packed).restored() if packed else None


def decode_value(
    text: str | bytes, noun: str, parse: Callable[[str | bytes], object] = msgspec.json.decode
) -> object:
    try:
        return parse(text)
    except RecursionError:
        raise PayloadError(f"the {noun} {_TOO_DEEP}") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise PayloadError(f'the {noun} is not JSON ({error}); write it like {{"name": "value"}}') from None


def decode(text: str | bytes, parse: Callable[[str | bytes], object] = msgspec.json.decode) -> Payload:
    payload = decode_value(text, "payload", parse)
    if payload == []:
        return {}  # PHP writes an empty object so
    if not isinstance(payload, dict):
        raise PayloadError('the payload is not a JSON object; write it like {"name": "value"}')
    return payload


class Metadata(dict[str, Any]):
    """What a function under `@app.on_dispatch` gets. For a workflow, `handler` is the workflow's name."""

    def __init__(self, given: Mapping[str, object], handler: str, queue: str) -> None:
        super().__init__(given)
        self.handler = handler
        self.queue = queue
        self.id: int | None = None  # once a single job or a run has been stored


def encode_metadata(metadata: Mapping[str, object]) -> str | None:
    """It is stored with no types, so it takes only what needs none."""
    try:
        encoded = encode(metadata, "metadata", MAX_METADATA_BYTES)
    except PayloadError as error:
        raise Unstorable(str(error)) from None
    for name in encoded.shapes:
        raise Unstorable(
            f"metadata field {reprlib.repr(name)}, of type {type(metadata[name]).__name__}, would not arrive"
            " as it is; metadata is plain JSON, so convert it first, as with str() or list()"
        )
    return encoded.text if metadata else None


def _require_unchanged(given: Mapping[str, object], plain: Payload, found: Shapes, noun: str) -> None:
    for name, shape in found.items():
        try:
            arrival.require_equal(given[name], shapes.restored(plain[name], shape))
        except Changed as change:
            subject = f"{noun} field {reprlib.repr(name)}" if name else f"the {noun}"
            raise PayloadError(
                f"{subject}: {change.cause}; no annotation restores it here, so convert it first"
            ) from None


def _unfit(subject: str, error: Exception, most_bytes: int) -> PayloadError:
    if isinstance(error, RecursionError):
        return PayloadError(f"{subject} {_TOO_DEEP}")
    if isinstance(error, TooMany | OverflowError):
        return _too_large(f"{subject} has too many items", most_bytes)
    problem = error if isinstance(error, NotJson) else NotJson(shortened(str(error)))
    return PayloadError(f"{subject} {problem}")


def _within(encoded: Encoded, noun: str, most_bytes: int) -> Encoded:
    if (size := len(encoded.text) + len(encoded.types or "")) > most_bytes:
        what = "JSON and its types" if encoded.types else "JSON"
        raise _too_large(f"the {noun} is {size:,} bytes of {what}", most_bytes)
    return encoded


def _too_large(problem: str, most_bytes: int) -> PayloadError:
    return PayloadError(
        f"{problem}, past the limit of {most_bytes:,} bytes; store the data elsewhere and pass its id"
    )
