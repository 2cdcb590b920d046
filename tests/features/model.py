"""The queue as the manual describes it, in lists. Time passes only when it is told to."""

from dataclasses import dataclass


@dataclass
class Job:
    id: int
    handler: str
    value: int
    fails: int  # so many of its first attempts
    priority: int
    due: float
    expires: float | None
    unique: str | None
    latest: float | None  # of a debounced job
    order_key: str | None
    after: "Job | None"
    continues: bool  # its order key does, when it is buried
    attempts: int = 0
    is_superseded: bool = False
    status: str = "pending"

    @property
    def line(self):
        """A debounced job with no order key is in line with the others of its debounce key."""
        return self.order_key or (self.latest is not None and (self.handler, self.unique))

    @property
    def blocks(self):
        return self.status == "buried" and bool(self.order_key) and not self.continues


class Model:
    def __init__(self, max_attempts, backoff):
        self.now = 0
        self.jobs = []
        self._max_attempts = max_attempts
        self._backoff = backoff

    def dispatch(self, job_id, handler, value, fails, options, *, in_transaction):
        """Returns the id that the dispatch should have given. `job_id` is the one that it has."""
        get, now = options.get, self.now
        expires = now + get("expires") if "expires" in options else None
        same = [j for j in self.jobs if get("unique") and (j.handler, j.unique) == (handler, get("unique"))]
        if same and (job := same[-1]).status == "pending" and not self._has_expired(job):
            if "debounce" not in options:
                if in_transaction:  # it is held back, so it lasts as long as the new one would have
                    job.expires = None if None in (job.expires, expires) else max(job.expires, expires)
                return job.id
            behind = [j for j in self._in_line() if j.id > job.id and j.order_key]
            is_last = job.order_key not in {each.order_key for each in behind}
            if job.latest is not None and job.order_key == get("order_key") and is_last:
                job.latest = now + get("debounce_max") if job.attempts else job.latest
                job.value, job.fails, job.attempts, job.expires = value, fails, 0, expires
                job.due = min(now + get("debounce"), job.latest)
                return job.id
        if same and "debounce" in options and same[-1].latest is not None:
            same[-1].is_superseded |= same[-1].status in ("buried", "cancelled")
        job_id = max(job_id, self.jobs[-1].id + 1 if self.jobs else 1)
        self.jobs.append(
            Job(
                *(job_id, handler, value, fails, get("priority", 0), now + get("delay", get("debounce", 0))),
                *(expires, get("unique"), now + get("debounce_max") if "debounce" in options else None),
                *(get("order_key"), self.job(get("after")) if "after" in options else None),
                get("order_on_burial") == "continue",
            )
        )
        return job_id

    def job(self, job_id):
        return next(job for job in self.jobs if job.id == job_id)

    def end(self, job, status):
        if job.status == "pending":
            job.status = status

    def ready(self):
        """The jobs that may start now."""
        for job in self.jobs:
            if self._has_expired(job) or (job.after and job.after.status == "cancelled"):
                self.end(job, "cancelled")
        pending = [job for job in self.jobs if job.status == "pending"]
        first_of = {job.line: job for job in reversed(self._in_line())}
        return [
            job
            for job in pending
            if job.due <= self.now
            and (not job.line or first_of[job.line] is job)
            and (job.after is None or job.after.status == "completed")
        ]

    def run(self, job):
        job.attempts += 1
        if job.attempts > job.fails:
            job.status = "completed"
            return
        job.is_superseded = self._has_successor(job)
        if job.attempts == self._max_attempts:
            job.status = "buried"
        elif job.is_superseded:
            job.status = "cancelled"
        else:
            job.due = self.now + self._backoff

    def retry(self, job):
        """For a buried job. Returns whether it runs again."""
        if job.is_superseded and not job.blocks:
            return False
        job.status, job.attempts, job.expires, job.is_superseded = "pending", 0, None, False
        job.due = self.now
        return True

    def _in_line(self):
        return [job for job in self.jobs if job.status == "pending" or job.blocks]

    def _has_successor(self, job):
        last = [j for j in self.jobs if (j.handler, j.unique) == (job.handler, job.unique)][-1]
        if job.latest is None or last is job or last.status == "cancelled":
            return False
        behind = [j for j in self._in_line() if j is not job and j.order_key and j.order_key == job.order_key]
        return behind[:1] in ([], [last]) and not any(each.after is job for each in self.jobs)

    def _has_expired(self, job):
        return job.expires is not None and job.expires <= self.now
