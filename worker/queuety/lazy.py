"""Modules that are slow to import, and that a process which only defines and dispatches jobs seldom needs."""

import os
import threading
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["IMPORTING", "asyncio", "cronsim", "difflib", "hashlib", "hmac", "secrets", "ssl", "tempfile"]

# Held during each import on first use. A child forked in the middle of one would wait for it for ever.
IMPORTING = threading.RLock()
os.register_at_fork(
    before=IMPORTING.acquire, after_in_parent=IMPORTING.release, after_in_child=IMPORTING.release
)


class _Module:
    def __init__(self, name: str) -> None:
        self.__name = name
        self.__module: ModuleType | None = None

    def __getattr__(self, attribute: str) -> object:
        if self.__module is None:
            with IMPORTING:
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

    import cronsim
else:
    asyncio, cronsim, difflib, hashlib, hmac, secrets, ssl, tempfile = map(_Module, __all__[1:])
