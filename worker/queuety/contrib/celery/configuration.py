"""Our settings among a Celery app's, and the options of Queuety's that a task may name."""

import difflib
import reprlib
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from queuety import checks
from queuety.errors import SettingsError, UsageError

_PREFIX = "queuety_"
_OLD_PREFIX = "CELERY_"
_TASK_OPTIONS = (
    *("concurrency_group", "concurrency_limit", "cost_units", "fair", "middleware"),
    *("unique", "debounce", "debounce_max", "order_key", "order_on_burial"),
    *("atomic", "encrypted", "aliases", "max_attempts", "join_transactions"),
)
_CELERYS_OWN = {
    "queue": "use Celery's own queue=, or task_routes",
    "priority": "use Celery's own priority=",
    "expires": "use Celery's own expires=",
    "timeout": "use Celery's own time_limit=",
    "backoff": "use Celery's own retry_backoff=",
    "failed": "use Celery's own on_failure, or link_error",
    "store_result": "use Celery's own ignore_result=",
}


class Configuration(Struct, frozen=True):
    """Each is a setting of the Celery app, with `queuety_` before its name."""

    app: Any = None  # a Queuety app, or its name
    tasks: dict[str, dict[str, Any]] = {}  # options by the name of a task, or by a pattern
    beat: bool = False
    join_transactions: bool = True
    rerun_after_crash: bool = False
    priorities: Literal["redis", "rabbitmq"] | None = None
    unknown_task_wait: Annotated[float, Meta(ge=0, le=checks.MAX_SECONDS)] = 30

    @classmethod
    def of(cls, conf: Any) -> Self:
        values = {}
        for field in msgspec.structs.fields(cls):
            name = _PREFIX + field.name
            # Django's settings are in upper case, and may have Celery's old prefix with no namespace.
            found = map(conf.get, (name, name.upper(), _OLD_PREFIX + name.upper()))
            if (given := next((each for each in found if each is not None), None)) is None:
                continue
            is_word = isinstance(given, str) and field.name != "app"
            try:
                values[field.name] = msgspec.convert(
                    given.strip().lower() if is_word else given, field.type, strict=False
                )
            except msgspec.ValidationError as error:
                raise SettingsError(f"the Celery setting {name} is not valid: {error}") from None
        return cls(**values)

    def options_for(self, name: str, task: Any) -> dict[str, Any]:
        """The setting's beat the task's own, and there a name beats a pattern."""
        own = getattr(task, "queuety", None) or {}
        if not isinstance(own, Mapping):
            raise UsageError(f"queuety= of task {name} must be a dict of options, not {reprlib.repr(own)}")
        options = dict(own)
        for pattern, more in self.tasks.items():
            # `*` is meant for the app's own tasks, on which a limit or a key does not stall a canvas.
            if fnmatchcase(name, pattern) and not name.startswith("celery."):
                options |= more
        options |= self.tasks.get(name, {})
        checks.known_options(f"queuety option of task {name}:", options, _TASK_OPTIONS, instead=_CELERYS_OWN)
        return options


def misspelt(conf: Any) -> Iterator[tuple[str, str]]:
    """Each setting that looks like one of ours and is none, with the nearest that is."""
    known = [_PREFIX + name for name in Configuration.__struct_fields__]
    namespace = (conf.prefix or "").lower()
    for key in map(str, conf):
        name = key.lower().removeprefix(namespace or _OLD_PREFIX.lower())
        if key.lower().startswith(namespace) and name.startswith(_PREFIX) and name not in known:
            yield key, difflib.get_close_matches(name, known, 1, 0)[0]
