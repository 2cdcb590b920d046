"""Modules that are slow to import, and that a process which only defines and dispatches jobs seldom needs."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["asyncio", "cronsim", "difflib", "hashlib", "hmac", "secrets", "ssl", "tempfile"]


class _Module:
    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> object:
        return getattr(import_module(self.__name), attribute)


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
    asyncio, cronsim, difflib, hashlib, hmac, secrets, ssl, tempfile = map(_Module, __all__)
