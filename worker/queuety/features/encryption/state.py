"""The state of an encrypted workflow run, with a token for each value.

Whichever process settles a step merges what that has returned, and splits the list of a `for_each`. So the
names stay readable, each item of such a list has a token of its own, and no key is needed to move a run on.
"""

from collections.abc import Callable, Collection

from queuety.errors import PayloadError
from queuety.features.encryption.keyring import HIDDEN, TOKEN, KeyMissing, Keyring
from queuety.jobs import payloads
from queuety.jobs.payloads import Fields, packing
from queuety.jobs.payloads.shapes import Typed

LISTS = "encrypted"  # in the payload of such a run's step: the names of the lists that its stages split
_TYPE_OF = "\0"  # before a list's name: the field with its own type, which may be a tuple or a set


def encrypt(keyring: Keyring, packed: str, lists: Collection[str]) -> str:
    def token(value: Typed) -> str:
        return keyring.token(payloads.pack_fields({"": value}))

    fields = {}
    for name, value in payloads.unpack_fields(packed).items():
        if name.startswith(_TYPE_OF):
            raise PayloadError(
                "a name in the state of an encrypted workflow cannot begin with a NUL character"
            )
        if name in lists and isinstance(value.plain, list):
            types = packing.dump_types({"": value.plain}, {"": value.shape})
            fields[name] = Typed(list(map(token, value.parts())))
            fields[_TYPE_OF + name] = Typed(keyring.token(types or ""))
        else:
            fields[name] = Typed(token(value))
    return payloads.pack_fields(fields)


def without_types_of(lists: Collection[str], fields: Fields) -> Fields:
    """For lists that a stage replaces."""
    replaced = {_TYPE_OF + name for name in lists if _TYPE_OF + name in fields}
    is_encrypted = any(TOKEN.fullmatch(str(fields[name].plain)) for name in replaced)
    return {name: value for name, value in fields.items() if name not in replaced} if is_encrypted else fields


def decrypt(text_of: Callable[[str], str], fields: Fields) -> Fields:
    def opened(plain: object) -> Typed:
        """A stage may have put tokens in a list or a dict, beside numbers and errors."""
        if isinstance(plain, list):
            return Typed.of_list(list(map(opened, plain)))
        if isinstance(plain, dict):
            return Typed.of_dict({name: opened(each) for name, each in plain.items()})
        if isinstance(plain, str) and TOKEN.fullmatch(plain):
            return payloads.unpack_fields(text_of(plain))[""]
        return Typed(plain)

    found = {}
    for name, stored in fields.items():
        if not name.startswith(_TYPE_OF):
            found[name] = value = opened(stored.plain)
            if own_type := fields.get(_TYPE_OF + name):
                shape = packing.load_types({"": value.plain}, text_of(own_type.plain)).get("")
                found[name] = Typed(value.plain, shape or value.shape)
    return found


def shown(keyring: Keyring, packed: str) -> str:
    """Decrypted for a person. What cannot be read comes as HIDDEN."""

    def text_of(token: str) -> str:
        try:
            return keyring.text_of(token)
        except (KeyMissing, PayloadError):
            return payloads.pack_fields({"": Typed(HIDDEN)})

    return payloads.pack_fields(decrypt(text_of, payloads.unpack_fields(packed)))
