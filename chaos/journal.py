"""The jobs' own account of their runs. No transaction of the queue's can take an entry back."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import msgspec

from chaos.records import Run, Step
from chaos.sql import Sql
from queuety import current_job
from queuety.features.steps.checkpoints import HandedBack
from queuety.jobs import context

_FAILED_CALL = b"failed "  # then a key
_STEP = b"step "  # then its JSON. Every other entry is a run.


class PlannedFailure(Exception):
    pass


def fail_at_first(failures: int) -> None:
    if current_job().attempt <= failures:
        raise PlannedFailure


class Journal(Protocol):
    def append(self, entry: bytes) -> None: ...

    def entries(self) -> Iterator[bytes]:
        """Those of each process come in the order in which it wrote them."""


class FileJournal:
    """A file for each process, so that an entry torn by SIGKILL is the last of its file."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._files: dict[int, int] = {}

    def append(self, entry: bytes) -> None:
        if (pid := os.getpid()) not in self._files:
            path = self._directory / f"{time.time_ns()}-{pid}"
            # Of two threads that get here at once, both use the first one's file.
            self._files.setdefault(pid, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644))
        os.write(self._files[pid], entry + b"\n")

    def entries(self) -> Iterator[bytes]:
        for path in self._directory.iterdir():
            yield from path.read_bytes().split(b"\n")[:-1]


class TableJournal:
    """For pods, whose files go with them. Its server must be spared all faults."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def create(self) -> None:
        self._sql("CREATE TABLE chaos_journal (id SERIAL, entry BLOB NOT NULL)")

    def append(self, entry: bytes) -> None:
        self._sql("INSERT INTO chaos_journal (entry) VALUES (%s)", entry)

    def entries(self) -> Iterator[bytes]:
        return (entry for (entry,) in self._sql("SELECT entry FROM chaos_journal ORDER BY id"))


@contextmanager
def recording(journal: Journal, key: int, item: int | None = None) -> Iterator[Run]:
    """Enter the running job once as it starts, and again as it ends."""
    claim = context.attempt().claim
    run = Run(key, claim.id, claim.token, claim.handler, os.getpid(), time.time(), item=item)
    raised = interrupted = True
    handed_back = False
    try:
        journal.append(msgspec.json.encode(run))
        yield run
        raised = interrupted = False
    except PlannedFailure:
        interrupted = False
        raise
    except HandedBack:
        handed_back = True
        raise
    finally:
        ended = replace(
            run, ended=time.time(), raised=raised, interrupted=interrupted, handed_back=handed_back
        )
        journal.append(msgspec.json.encode(ended))


def sign_of_life(journal: Journal, run: Run, *, crashing: bool = False) -> None:
    journal.append(msgspec.json.encode(replace(run, seen=time.time(), crashed=crashing)))


def note_failed_call(journal: Journal, key: int) -> None:
    journal.append(b"%b%d" % (_FAILED_CALL, key))


def failed_calls(journal: Journal) -> set[int]:
    """The keys of the jobs whose `failed()` was called."""
    return {
        int(each.removeprefix(_FAILED_CALL)) for each in journal.entries() if each.startswith(_FAILED_CALL)
    }


def note_step(journal: Journal, step: Step) -> None:
    journal.append(_STEP + msgspec.json.encode(step))


def steps(journal: Journal) -> list[Step]:
    decode = msgspec.json.Decoder(Step).decode
    return [decode(each.removeprefix(_STEP)) for each in journal.entries() if each.startswith(_STEP)]


def runs(journal: Journal) -> list[Run]:
    decode = msgspec.json.Decoder(Run).decode
    entries = (decode(each) for each in journal.entries() if not each.startswith((_FAILED_CALL, _STEP)))
    latest = {(run.job, run.token, run.pid, run.started): run for run in entries}
    return sorted(latest.values(), key=lambda run: run.started)
