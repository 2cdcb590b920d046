"""A large state that the items of a `for_each` share, so that each pays only for what it reads."""

from collections.abc import ItemsView, Iterator, ValuesView
from typing import Any

import msgspec

from queuety.workflows.plan import State

_MISSING: Any = object()


class LazyCopy(dict[str, Any]):
    """Behaves as a deep copy of a dict. Each value is copied when it is first handed out."""

    __slots__ = ("_shared",)

    def __init__(self, shared: State) -> None:
        super().__init__(shared)
        self._shared = shared

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if value is self._shared.get(key, _MISSING):
            value = self[key] = _copy(value)
        return value

    def __iter__(self) -> Iterator[str]:
        # With this method here, `dict(state)` and `**state` go through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[type, tuple[State]]:
        return dict, (self.copy(),)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        self.get(key)
        return super().setdefault(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def popitem(self) -> tuple[str, Any]:
        self.get(next(reversed(self), ""))
        return super().popitem()

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        self.copy()
        return super().values()

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        self.copy()
        return super().items()

    def copy(self) -> State:
        return {key: self[key] for key in self}


def _copy(value: object) -> object:
    return msgspec.json.decode(msgspec.json.encode(value)) if isinstance(value, dict | list) else value
