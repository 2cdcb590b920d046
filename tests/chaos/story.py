"""Small histories for the checker, told claim by claim. The rows that they would leave are filled in."""

import itertools
from dataclasses import replace

from chaos import checker
from chaos.records import Cancel, Claim, Dispatch, Ending, Evidence, Fate, Fault, JobRow, LogRow, Run

PID = 100


class Story:
    """A job's key is its id. Unless a test says otherwise, pool "a" makes each claim and PID runs it.

    Workers have 16 slots.
    """

    def __init__(self):
        self.claims, self.runs, self.faults, self.logs = [], [], [], []
        self.max_attempts, self.results, self.cancelled_at, self.parents = {}, {}, {}, {}
        self.cancels = []
        self.dispatches, self.expired, self.replaced_at = {}, set(), {}
        self.batch_of, self.histories, self.steps, self.writes = {}, {}, [], []
        self._tokens = itertools.count(1)

    def dispatch(self, key, began, returned, fate=Fate.COMMITTED, *, count=1, **options):
        dispatch = Dispatch(range(key, key + count), fate, began=began, returned=returned, **options)
        self.dispatches.update(dict.fromkeys(dispatch.keys, dispatch))

    def claim(
        self, job, taken, ended, ending=Ending.COMPLETED, *, handler="quick", pool="a", prefetched=False
    ):
        self.claims.append(Claim(job, next(self._tokens), handler, pool, taken, ended, ending, prefetched))
        return self.claims[-1]

    def run(self, claim, started, ended=None, **details):
        self.runs.append(
            replace(Run(claim.job, claim.job, claim.token, claim.handler, PID, started, ended), **details)
        )

    def success(self, job, taken, ended, handler="quick", **details):
        claim = self.claim(job, taken, ended, handler=handler, pool="b")
        self.run(claim, taken, ended, **details)
        return claim

    def fault(self, kind, began, ended, pool="a", pid=None):
        self.faults.append(Fault(kind, began, ended, pool, pid))

    def cancel(self, job, asked, returned, answer):
        self.cancels.append(Cancel(job, asked, returned, answer))

    def log(self, job, event, error_class):
        self.logs.append(LogRow(job, event, error_class))

    def check(self, **replaced):
        ids = sorted({claim.job for claim in self.claims} | self.cancelled_at.keys())
        plain = {job: Dispatch(range(job, job + 1), Fate.COMMITTED, self.parents.get(job)) for job in ids}
        evidence = Evidence(
            dispatches=list(dict.fromkeys((plain | self.dispatches).values())),
            faults=self.faults,
            runs=self.runs,
            claims=self.claims,
            jobs=[self._row(job) for job in ids],
            logs=self.logs,
            cancels=self.cancels,
            steps=self.steps,
            writes=self.writes,
            concurrency={"a": 16, "b": 16},
        )
        return checker.check(replace(evidence, **replaced))

    def broken(self, **replaced):
        return {violation.rule for violation in self.check(**replaced).violations}

    def _row(self, job):
        endings = [claim.ending for claim in self.claims if claim.job == job]
        status = "completed" if Ending.COMPLETED in endings else "buried"
        row = JobRow(
            *(job, job, "cancelled" if job in self.cancelled_at else status),
            attempts=len(endings) - endings.count(Ending.REFUNDED),
            max_attempts=self.max_attempts.get(job, 3),
            result=self.results.get(job),
            cancelled_at=self.cancelled_at.get(job),
            expired=job in self.expired,
            replaced_at=self.replaced_at.get(job),
            batch=self.batch_of.get(job),
            history=self.histories.get(job, ()),
        )
        if row.retried_at is None:
            return row
        before_retry = sum(claim.job == job and claim.taken < row.retried_at for claim in self.claims)
        return replace(row, attempts=row.attempts - before_retry)
