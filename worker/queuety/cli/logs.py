"""A worker's log lines, as text or JSON.

A line that is written while a job runs carries its id, handler and attempt.
"""

import json
import logging
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TextIO, cast

from queuety.cli import log_extras
from queuety.cli.output import plain
from queuety.errors import JobTimeout
from queuety.jobs import context
from queuety.pool.reporting import keep_logging
from queuety.settings import Settings

# A pipe keeps a write of up to 4096 bytes whole, so the lines of two workers do not mix.
_MOST_WAITING_CHARACTERS = 3000
_ABOUT = ("job_id", "handler", "queue", "attempt")
_STEERING = ("news", "trace", "more_follow")


def configure(settings: Settings) -> None:
    """An app that has set up its own handlers and levels keeps them, unless LOG_LEVEL is set."""
    root, ours, level = logging.getLogger(), logging.getLogger("queuety"), settings.log_level.upper()
    chosen = level != "INFO" or bool(os.environ.get("QUEUETY_LOG_LEVEL"))
    handler = _Handler(sys.stderr)
    handler.setFormatter(_formatter(settings))
    logging.basicConfig(level=level if chosen or root.level == logging.WARNING else None, handlers=[handler])
    if chosen or not ours.level:
        ours.setLevel(level)
    keep_logging()


def as_warning(settings: Settings, message: str) -> str:
    """A line in the log's format, for one who cannot go through `logging`."""
    return _formatter(settings).format(
        logging.LogRecord("queuety", logging.WARNING, "", 0, message, (), None)
    )


def _formatter(settings: Settings) -> logging.Formatter:
    return _Json() if settings.log_format == "json" else _Text()


class _Handler(logging.StreamHandler[TextIO]):
    """Writes the lines of one transaction together. Each write lets all waiting threads take their turn."""

    _lines = ""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = "" if _already_shown(record) else f"{self.format(record)}\n"
            if len(self._lines) + len(line) > _MOST_WAITING_CHARACTERS:
                self._write()
            self._lines += line
            if not _ours(record, "more_follow"):
                self._write()
        except JobTimeout:
            raise
        except Exception:
            self.handleError(record)

    def _write(self) -> None:
        lines, self._lines = self._lines, ""
        self.stream.write(lines)
        self.stream.flush()


def _already_shown(record: logging.LogRecord) -> bool:
    """By a handler on one of the app's loggers, which under `python app.py` would be the only one."""
    logger: object = logging.root.manager.loggerDict.get(record.name)
    while isinstance(logger, logging.Logger) and logger.parent:
        for handler in logger.handlers:
            # By its number, since the streams themselves are replaced after the import.
            with suppress(AttributeError, OSError, ValueError):
                on_console = isinstance(handler, logging.StreamHandler) and handler.stream.fileno() in (1, 2)
                if on_console and record.levelno >= handler.level and handler.filter(record):
                    return True
        logger = logger.parent
    return False


def _ours(record: logging.LogRecord, name: str) -> Any:
    """A field that steers the output. On a record of the app's, it is an extra like any other."""
    return getattr(record, name, None) if record.name == "queuety" else None


def _about(record: logging.LogRecord) -> dict[str, object]:
    if _ours(record, "job_id") is None and (attempt := context.attempt_if_any()):
        claim = attempt.claim
        return dict(zip(_ABOUT, (claim.id, claim.handler, claim.queue, claim.attempt), strict=True))
    fields = vars(record)
    return {name: fields[name] for name in _ABOUT if name in fields}


@lru_cache(maxsize=1)
def _second(timestamp: int) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%dT%H:%M:%S}"


class _Formatter(logging.Formatter):
    def time_of(self, record: logging.LogRecord) -> str:
        return f"{_second(int(record.created))}.{int(record.msecs):03}Z"

    def news_of(self, record: logging.LogRecord) -> str:
        return _ours(record, "news") or record.getMessage()

    def trace_of(self, record: logging.LogRecord) -> str | None:
        if not record.exc_info:
            return cast(str | None, _ours(record, "trace"))
        return record.exc_text or self.formatException(record.exc_info)


class _Text(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        about = "".join(f"{name}={value} " for name, value in _about(record).items())
        line = plain(f"{self.time_of(record)} {record.levelname:7} {about}{self.news_of(record)}")
        if trace := self.trace_of(record):
            # Indented, so that no line of an error's text can pass for a log line.
            line += plain("\n" + str(trace).rstrip(), keep="\n").replace("\n", "\n    ")
        return line


class _Json(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": self.time_of(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": self.news_of(record),
        }
        if record.name == "queuety" or context.attempt_if_any():
            entry |= _about(record)
        for name, value in log_extras.of(record, _STEERING if record.name == "queuety" else ()):
            if name not in entry or entry[name] != value:
                entry[f"extra_{name}" if name in entry or name == "trace" else name] = value
        if trace := self.trace_of(record):
            entry["trace"] = trace
        return json.dumps(entry, default=str)
