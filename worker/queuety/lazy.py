"""What is put off until its first use, in ways that are safe when another thread forks meanwhile.

The modules here are slow to import, and a process that only defines and dispatches jobs seldom needs them.
"""

# These two take a lock of their own before a fork, which an import may need. Hooks run last first, so
# those must be registered before ours.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

_MODULES = (
    "asyncio",
    "cronsim",
    "difflib",
    "cryptography.fernet",
    "hashlib",
    "hmac",
    "secrets",
    "ssl",
    "tempfile",
)
__all__ = [
    "FIRST_USE",
    "asyncio",
    "cached_property",
    "cronsim",
    "difflib",
    "fernet",
    "hashlib",
    "hmac",
    "secrets",
    "ssl",
    "tempfile",
]

# Held while a module is imported or OpenSSL sets itself up. A child forked in the middle of that would wait
# for it for ever.
FIRST_USE = threading.RLock()
os.register_at_fork(
    before=FIRST_USE.acquire, after_in_parent=FIRST_USE.release, after_in_child=FIRST_USE.release
)


class _CachedProperty:
    """In Python 3.11 that of functools holds a lock, which a child would inherit as taken."""

    def __init__(self, compute: Callable[[object], object]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, _owner: type | None = None) -> object:
        if instance is None:
            return self
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


class _Module:
    def __init__(self, name: str) -> None:
        self.__name = name
        self.__module: ModuleType | None = None

    def __getattr__(self, attribute: str) -> object:
        if self.__module is None:
            with FIRST_USE:
                self.__module = import_module(self.__name)
        return getattr(self.__module, attribute)


if TYPE_CHECKING:
    import asyncio
    import difflib
    import hashlib
    import hmac
    import secrets
    import ssl
    import tempfile
    from functools import cached_property

    import cronsim
    from cryptography import fernet
else:
    asyncio, cronsim, difflib, fernet, hashlib, hmac, secrets, ssl, tempfile = map(_Module, _MODULES)
    cached_property = _CachedProperty
