"""What the processes of one pool share."""

import ctypes
import mmap
from typing import TypeVar

S = TypeVar("S", bound=ctypes.Structure)


def shared_array(kind: type[S], count: int) -> "ctypes.Array[S]":
    """Zeroed, and anonymous, so it needs no file system. Only the pages that are touched take memory."""
    return (kind * count).from_buffer(mmap.mmap(-1, max(ctypes.sizeof(kind) * count, 1)))
