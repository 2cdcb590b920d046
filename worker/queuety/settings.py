"""Settings, from QUEUETY_* variables and from keywords that override them."""

import base64
import inspect
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from queuety import checks
from queuety.errors import SettingsError, UsageError
from queuety.lazy import difflib
from queuety.models import MAX_CONCURRENCY, MAX_PREFETCH, Backoff, Budgets, fold

PREFIX = "QUEUETY_"
MB = 1024 * 1024

_Count = Annotated[int, Meta(ge=0, le=2**31)]
_Seconds = Annotated[float, Meta(ge=0, le=checks.MAX_SECONDS)]
_Interval = Annotated[float, Meta(gt=0, le=86400)]
_Days = Annotated[float, Meta(ge=0, le=36500)]
_Budgets = dict[str, Annotated[int, Meta(ge=1)]]
_Name = Annotated[str, Meta(max_length=320)]

# What Kubernetes injects for a Service whose name starts with "queuety".
_SERVICE_LINK = re.compile(r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_\w+)?)$")
_CURES: dict[object, str] = dict.fromkeys((_Seconds, _Interval), "give a number of seconds")
_YES_NO = {"yes": "true", "on": "true", "no": "false", "off": "false"}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    app: str | None = None
    database_url: str | None = None
    database_password: str | Callable[[], str] | None = None
    database_url_file: str | None = None
    database_password_file: str | None = None
    database_ca: str | None = None
    encryption_keys: tuple[str, ...] = ()
    table_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_]{0,40}\Z")] = "queuety_"

    worker_concurrency: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)] = 1
    worker_sleep: _Interval = 1
    worker_max_jobs: _Count = 1000
    worker_max_memory: _Count = 128
    worker_prefetch: Annotated[int, Meta(ge=1, le=MAX_PREFETCH)] = MAX_PREFETCH
    worker_shutdown_timeout: _Seconds = 300
    worker_lease: Annotated[float, Meta(ge=1, le=86400)] = 20
    worker_pool_scale_interval: _Interval = 1
    worker_pool_idle_grace: _Seconds = 15
    worker_pool_target_latency: _Seconds = 1

    max_execution_time: _Seconds = 300
    stale_timeout: Annotated[float, Meta(gt=0, le=checks.MAX_SECONDS)] = 600
    retry_backoff: Backoff = "exponential"
    retry_jitter: Annotated[float, Meta(ge=0, le=1)] = 0.1
    retention_days: _Days = 7
    log_retention_days: _Days = 30

    resource_admission: bool = True
    resource_system_memory_awareness: bool = True
    resource_profile_window_minutes: Annotated[float, Meta(gt=0, le=525_600)] = 60
    resource_profile_ttl: _Interval = 30
    resource_memory_headroom_mb: _Count = 16
    resource_system_memory_headroom_mb: _Count = 32
    resource_time_headroom_ms: _Count = 5000
    resource_queue_cost_budgets: _Budgets = {}
    resource_group_cost_budgets: _Budgets = {}

    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error", "critical"] = "info"

    web_password: str | None = None
    web_viewer_password: str | None = None
    web_proxies: Annotated[int, Meta(ge=0, le=10)] = 0

    # Set by the operator on the pods that it makes.
    pool: _Name | None = None
    pod: _Name | None = None
    pod_template: Annotated[str, Meta(max_length=64)] | None = None
    canary: Annotated[str, Meta(pattern=r"^[0-9a-f]{7}\Z")] | None = None
    protect_jobs: bool = False

    @classmethod
    def load(cls, environ: Mapping[str, str], overrides: Mapping[str, object] | None = None) -> Self:
        overrides = overrides or {}
        for name in overrides.keys() - cls.__struct_fields__:
            nearest = difflib.get_close_matches(name, cls.__struct_fields__, 1, 0)[0]
            raise SettingsError(f"there is no setting {name}; did you mean {nearest}?")
        values = {}
        for field in msgspec.structs.fields(cls):
            variable = PREFIX + field.name.upper()
            if overrides.get(field.name) is not None:
                values[field.name] = _convert(field, field.name, overrides[field.name])
            elif environ.get(variable, "").strip():
                values[field.name] = _convert(field, variable, environ[variable])
        for name in ("database_url", "database_password"):
            if overrides.get(name) is not None and overrides.get(f"{name}_file") is None:
                values.pop(f"{name}_file", None)  # a keyword overrides the variables
            if name in values and f"{name}_file" in values:
                variable = PREFIX + name.upper()
                raise SettingsError(f"both {variable} and {variable}_FILE are set; keep one")
        return cls(**values)

    @property
    def budgets(self) -> Budgets:
        return Budgets(
            {fold(name): cost for name, cost in self.resource_queue_cost_budgets.items()},
            {fold(name): cost for name, cost in self.resource_group_cost_budgets.items()},
        )

    @property
    def watches_system_memory(self) -> bool:
        return self.resource_admission and self.resource_system_memory_awareness

    def __repr__(self) -> str:
        return "Settings(...)"  # the URL and the password must reach no log or traceback


def misspelt(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each QUEUETY_* variable that is no setting, with the nearest that is."""
    known = [PREFIX + name.upper() for name in Settings.__struct_fields__]
    for variable in environ:
        if variable.startswith(PREFIX) and variable not in known and not _SERVICE_LINK.search(variable):
            yield variable, difflib.get_close_matches(variable, known, 1, 0)[0]


def _convert(field: msgspec.structs.FieldInfo, source: str, given: object) -> Any:
    if field.name == "database_password":
        return _password(given)
    if field.name == "encryption_keys":
        return _keys(source, given)
    try:
        value = _from_text(field, given) if isinstance(given, str) else given
        if field.name == "retry_backoff":
            return checks.backoff(source, value)
        return msgspec.convert(value, field.type, strict=False)
    except UsageError as error:
        raise SettingsError(str(error)) from None
    except msgspec.DecodeError as error:
        shown = "" if field.name.startswith(("database_", "web_")) else f"={reprlib.repr(given)}"
        cure = _CURES.get(field.type, "correct it or unset it")
        cure = "give a number of MB" if field.name.endswith(("_memory", "_mb")) else cure
        cure = (
            f"give a whole number from 1 to {MAX_CONCURRENCY}" if field.name == "worker_concurrency" else cure
        )
        raise SettingsError(f"{source}{shown} is not valid: {error}; {cure}") from None


def _password(given: object) -> object:
    if isinstance(given, str):
        return given.rstrip("\r\n")
    if not callable(given) or inspect.iscoroutinefunction(given):
        raise SettingsError("database_password is not valid; give text, or a plain function that returns it")
    return given


def _keys(source: str, given: object) -> tuple[str, ...]:
    """From a list, or from text with commas or white space between them. No error repeats one."""
    listed = given if isinstance(given, list | tuple) else [given]
    texts = (each.decode("latin-1") if isinstance(each, bytes) else str(each) for each in listed)
    keys = tuple(key for text in texts for key in re.findall(r"[^\s,\[\]\"'\ufeff]+", text))
    for number, key in enumerate(keys, 1):
        if not re.fullmatch("[A-Za-z0-9_+/-]{43}=", key):
            raise SettingsError(
                f"key {number} of {source} is not valid; a key is 32 random bytes in base64, as"
                " `openssl rand -base64 32` prints them, and commas separate several"
            )
    return tuple(
        base64.urlsafe_b64encode(base64.urlsafe_b64decode(key.replace("+", "-").replace("/", "_"))).decode()
        for key in keys
    )


def _from_text(field: msgspec.structs.FieldInfo, text: str) -> object:
    if field.name.endswith("_password"):
        return text.rstrip("\r\n")
    text = text.strip()
    if field.type == _Budgets:
        return msgspec.json.decode(text)
    if field.name == "retry_backoff" and not text.isalpha():
        return msgspec.json.decode(f"[{text.strip('[]')}]")
    if field.type is bool or field.name in ("log_format", "log_level", "retry_backoff"):
        return _YES_NO.get(text.lower(), text.lower())
    return text
