"""One chaos run, from an empty directory to the evidence."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from chaos import evidence
from chaos.canceller import Canceller
from chaos.faults import Saboteur
from chaos.journal import FileJournal
from chaos.ledger import Ledger
from chaos.plan import Act
from chaos.pools import Pools
from chaos.producer import Producer
from chaos.records import Evidence
from chaos.server import Server
from chaos.stalls import StallWatch
from chaos.steerer import Steerer
from support.waiting import Stuck

log = logging.getLogger("chaos")

_BEFORE_SECONDS, _DURING_SECONDS = 0.5, 1
# Each fault is to meet its own share of the jobs, however slow the machine.
_MOST_BACKLOG = 2000


@dataclass(frozen=True, slots=True)
class Trial:
    evidence: Evidence
    stuck: str | None  # why it was cut short


def conduct(
    acts: Sequence[Act],
    directory: Path,
    app: str = "chaos.app:app",
    program: Path | None = None,
    kind: type[Server] = Server,
) -> Trial:
    """The server's data, the journal and the pools' logs are left in `directory`."""
    (entries := directory / "journal").mkdir(parents=True)
    journal = FileJournal(entries)
    stuck = None
    with kind(directory / "server", program) as server:
        ledger = Ledger(server.sql)
        ledger.create()
        producer = Producer(server.url, journal)
        pools = Pools(server, app, entries, directory)
        saboteur = Saboteur(server, pools, producer, ledger)
        with pools, StallWatch() as watch, Canceller(producer) as canceller, Steerer(producer) as steerer:
            try:
                pools.await_heartbeats()
                for number, act in enumerate(acts, 1):
                    log.info("%d of %d: %s", number, len(acts), act.fault)
                    canceller.begin(act.recalls, _BEFORE_SECONDS + _DURING_SECONDS)
                    steerer.begin(act.turns, _BEFORE_SECONDS + _DURING_SECONDS)
                    _play(act, producer, saboteur)
                    evidence.await_backlog(ledger, _MOST_BACKLOG)
                canceller.finish()
                steerer.finish()
                evidence.await_rest(ledger)
            except Stuck as error:
                stuck = str(error)
        faults = saboteur.faults + watch.stalls
        found = evidence.gather(
            ledger, journal, producer.dispatches, faults, pools.concurrency, canceller.cancels, steerer.calls
        )
        return Trial(found, stuck)


def _play(act: Act, producer: Producer, saboteur: Saboteur) -> None:
    producer.spread(act.before, _BEFORE_SECONDS)
    with ThreadPoolExecutor(1) as thread:
        load = thread.submit(producer.spread, act.during, _DURING_SECONDS)
        saboteur.strike(act)
        load.result()
