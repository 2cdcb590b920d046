"""Dispatching jobs in order to cancel them, with a record of what each call of `cancel` answered."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self

from chaos import terms
from chaos.latches import Latches
from chaos.plan import Moment, Order, Recall
from chaos.producer import Producer
from chaos.records import Cancel
from queuety.errors import DatabaseUnavailable
from support.waiting import until

_THREADS = 8
_DELAY_SECONDS = 2
_STOP_SECONDS = 1.2  # a running job hears of it with the next heartbeat
_LIMITED_JOBS = 4  # more than a group or a lock lets run
_FOLLOWERS = 2
_BLOCKED_SECONDS = 1.5
# The jobs ahead teach the pool that this handler is quick, so that it claims the rest in batches.
_BATCH_JOBS, _HELD_JOB = 30, 24


class Canceller:
    """Works in threads of its own, so that a fault may strike at any point of a cancel."""

    def __init__(self, producer: Producer) -> None:
        self.cancels: list[Cancel] = []
        self._producer = producer
        self._jobs = producer.app.jobs
        self._threads = ThreadPoolExecutor(_THREADS)
        self._begun: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def begin(self, recalls: Sequence[Recall], seconds: float) -> None:
        """At an even pace."""
        start = time.monotonic()
        for number, recall in enumerate(recalls):
            self._begun.append(
                self._threads.submit(self._recall, recall, start + seconds * number / len(recalls))
            )

    def finish(self) -> None:
        for each in self._begun:
            each.result()
        until(self._unblock, "no order key is blocked")

    def _recall(self, recall: Recall, due: float) -> None:
        time.sleep(max(due - time.monotonic(), 0))
        with Latches() as latches:
            parent = job = self._dispatch(recall, latches)
            for _ in range(recall.dependants):
                parent = self._producer.place_for_ids(Order("answer", after=parent))[0]
            if recall.order_key:
                self._producer.place(Order("ordered", _FOLLOWERS, order_key=recall.order_key))
            if recall.moment is Moment.BURIED:
                until(lambda: self._is_unblocked(job), "the buried job is cancelled", pause=0.25)
            elif recall.moment is Moment.RUNNING:
                until(latches.keys, "the job that is to be cancelled starts")
            elif recall.moment in (Moment.CLAIMED, Moment.ENDING, Moment.STOPPING):
                until(lambda: self._has_left_the_queue(job), "the job that is to be cancelled is claimed")
            for _ in range(2):  # the second call must find it ended
                until(lambda: self._cancel(job), "a cancel is answered")
            if recall.dependants:  # one that comes too late for the cancel's own transaction
                self._producer.place(Order("answer", after=job))
            if recall.moment is Moment.RUNNING:
                time.sleep(_STOP_SECONDS)

    def _dispatch(self, recall: Recall, latches: Latches) -> int:
        """Each of these jobs ends by itself, since one whose dispatch was in doubt is never cancelled."""
        handler, held = recall.handler, {"directory": latches.directory}
        if recall.moment is Moment.CLAIMED:
            batch = Order(
                handler, _BATCH_JOBS, held, urgent=True, arguments_for=_HELD_JOB, batched=recall.batched
            )
            return self._producer.place_for_ids(batch)[_HELD_JOB + 1]
        if recall.moment is Moment.STOPPING:
            burst = Order(handler, _LIMITED_JOBS, {"seconds": 1}, urgent=True, arguments_for=0)
            return self._producer.place_for_ids(replace(burst, batched=recall.batched))[0]
        order = {
            Moment.BURIED: Order(handler, arguments={"failures": 1}, urgent=True),
            Moment.WAITING: Order(handler, arguments={"seconds": 0.05}),
            Moment.LIMITED: Order(handler, _LIMITED_JOBS, {"seconds": 0.05}, urgent=True),
            Moment.DELAYED: Order(handler, delay=_DELAY_SECONDS),
            Moment.RUNNING: Order(handler, arguments=held, urgent=True),
            Moment.ENDING: Order(handler, arguments={"seconds": 0.1}, urgent=True),
        }[recall.moment]
        return self._producer.place_for_ids(
            replace(order, order_key=recall.order_key, batched=recall.batched)
        )[-1]

    def _has_left_the_queue(self, job: int) -> bool:
        return self._status(job) not in (None, "pending")

    def _status(self, job: int) -> str | None:
        try:
            return self._jobs.get(job).status
        except DatabaseUnavailable:
            return None

    def _is_unblocked(self, job: int) -> bool:
        self._unblock()
        return self._status(job) == "cancelled"

    def _unblock(self) -> bool:
        """Cancel the blockers that have lain buried for a while, also those whose dispatch was in doubt.

        Returns whether that was all of them.
        """
        try:
            buried = self._jobs.list(handler=terms.BLOCKER, status="buried", brief=True)
        except DatabaseUnavailable:
            return False
        now = datetime.now(UTC)
        due = [
            job for job in buried if job.ended_at and (now - job.ended_at).total_seconds() > _BLOCKED_SECONDS
        ]
        return [self._cancel(job.id) for job in due].count(True) == len(buried)

    def _cancel(self, job: int) -> bool:
        """Returns whether there was an answer."""
        asked = time.time()
        try:
            answer = self._jobs.cancel(job)
        except DatabaseUnavailable:
            answer = None
        self.cancels.append(Cancel(job, asked, time.time(), answer))
        return answer is not None
