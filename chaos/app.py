"""The app that the pools serve. CHAOS_JOURNAL names the journal's directory; with none it is a table."""

import os
from pathlib import Path

from chaos.jobs import Workload
from chaos.journal import FileJournal, Journal, TableJournal
from chaos.sql import Sql


def _journal() -> Journal:
    if directory := os.environ.get("CHAOS_JOURNAL"):
        return FileJournal(Path(directory))
    return TableJournal(Sql(os.environ["QUEUETY_DATABASE_URL"]))


app = Workload(_journal()).app
