"""Giving a job its own copy of what Django and its libraries keep in asgiref's `Local`.

That holds the active language and time zone, the URLconf, the script prefix and the cache clients. Each
`Local` keeps its data in a context variable, but a job's copy of the worker's variables is not enough:

- asgiref 3.8 changes the data in place, so one job's language would become every job's.
- Up to 3.11 every thread finds the same objects, also a client that only one may use.
- Later versions hide the data from other threads, so a job would lose the project's script prefix.
"""

import contextvars
import threading
from datetime import tzinfo
from enum import Enum
from gettext import NullTranslations
from types import ModuleType
from typing import Any
from uuid import UUID

Data = dict[str, Any]

# What holds no connection, and does not change.
_VALUES = (str, bytes, int, float, type(None), Enum, UUID, tzinfo, NullTranslations, ModuleType)


def copy(*, only_values: bool) -> None:
    """A job that runs beside others takes only values, and makes its own clients, as a new thread would."""

    def copied(data: Data) -> Data:
        return {
            name: each for name, each in data.items() if not only_values or issubclass(type(each), _VALUES)
        }

    for variable, held in contextvars.copy_context().items():
        if variable.name != "asgiref.local":
            continue
        if isinstance(held, dict):
            variable.set(copied(held))
        elif hasattr(held, "thread_id"):
            variable.set(type(held)(threading.get_ident(), copied(held.data)))
