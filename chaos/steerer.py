"""Dispatching batches in order to retry or cancel them, with a record of each call."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from chaos.latches import Latches
from chaos.plan import Order, Turn
from chaos.producer import Producer
from chaos.records import BatchAction, BatchCall
from queuety.errors import DatabaseUnavailable
from queuety.features.batches.control import BatchInfo
from support.waiting import until

_MEMBERS = 6


class Steerer:
    """Works in threads of its own, so that a fault may strike at any point of a call."""

    def __init__(self, producer: Producer) -> None:
        self.calls: list[BatchCall] = []
        self._producer = producer
        self._batches = producer.app.batches
        self._threads = ThreadPoolExecutor(len(Turn))
        self._begun: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def begin(self, turns: Sequence[Turn], seconds: float) -> None:
        """At an even pace."""
        start = time.monotonic()
        for number, turn in enumerate(turns):
            self._begun.append(self._threads.submit(self._steer, turn, start + seconds * number / len(turns)))

    def finish(self) -> None:
        for each in self._begun:
            each.result()

    def _steer(self, turn: Turn, due: float) -> None:
        time.sleep(max(due - time.monotonic(), 0))
        if turn is Turn.CANCEL:
            keys = self._producer.place(
                Order("adding", _MEMBERS, {"seconds": 0.05}, urgent=True, batched=True)
            )
            batch = self._await(keys, lambda info: info.total > _MEMBERS or not info.pending)
            until(lambda: self._call(BatchAction.CANCEL, batch), "the cancel of a batch is answered")
            return
        with Latches() as latches:
            arguments = {"directory": latches.directory}
            keys = self._producer.place(Order("mendable", _MEMBERS, arguments, urgent=True, batched=True))
            if turn is Turn.RETRY_FINISHED:
                batch = self._await(keys, lambda info: info.finished_at)
            else:
                batch = self._await(keys, lambda info: info.buried)
        until(lambda: self._call(BatchAction.RETRY, batch), "the retry of a batch is answered")

    def _await(self, keys: range, condition: Callable[[BatchInfo], object]) -> int:
        """Returns the batch's id."""

        def find() -> int | None:
            with suppress(DatabaseUnavailable):
                (info,) = self._batches.list(name=str(keys[0]))
                return info.id if condition(info) else None
            return None

        return until(find, f"the batch of key {keys[0]} is ready to be retried or cancelled")

    def _call(self, action: BatchAction, batch: int) -> bool:
        """Returns whether there was an answer."""
        asked, answered = time.time(), False
        with suppress(DatabaseUnavailable):
            (self._batches.retry if action is BatchAction.RETRY else self._batches.cancel)(batch)
            answered = True
        self.calls.append(BatchCall(batch, action, asked, time.time()))
        return answered
