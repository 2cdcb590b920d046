"""Random trees of durable jobs are ended and retried at any step, and held against a model in memory."""

import os
import random
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, field

import pytest

from queuety import Bury, JobCancelled, JobFailed, QueuetyError, current_job
from queuety.operations import Operations

DAY = 86400
SEEDS = int(os.environ.get("MODEL_SEEDS", 4))
UNFINISHED, GIVEN_UP = ("pending", "waiting"), ("buried", "cancelled")


def draw(chance, depth):
    """A job's steps. A call has whether it catches errors, and each child's steps, or None if it expires."""
    kinds = ["once", "undone", "undone", "signal", "sleep", "fail", *["call"] * 3 * bool(depth)]

    def call():
        count = chance.randint(1, 2)
        children = (
            [draw(chance, depth - 1) for _ in range(count)] if chance.random() < 0.85 else [None] * count
        )
        return ["call", chance.random() < 0.3, children]

    return [call() if kind == "call" else [kind] for kind in chance.choices(kinds, k=chance.randint(2, 4))]


@dataclass
class Job:
    path: str
    steps: list | None
    parent: "Call | None" = None
    status: str = "pending"
    told: str | None = None  # how its parent knows it to have ended
    has_ended: bool = False  # before; a retried job is due at once, and does not expire
    done: set = field(default_factory=set)
    to_undo: list = field(default_factory=list)
    begun: set = field(default_factory=set)
    calls: dict = field(default_factory=dict)


@dataclass
class Call:
    job: Job
    children: list = field(default_factory=list)
    verdict: str | None = None
    is_stale: bool = False
    was_undone: bool = False


class Model:
    def __init__(self, steps):
        self.jobs, self.effects, self.mended = {"0": Job("0", steps)}, defaultdict(list), set()

    def settle(self):
        before = None
        while before != (before := [(job.status, job.told, len(job.done)) for job in self.jobs.values()]):
            for job in list(self.jobs.values()):
                if job.status in UNFINISHED and (job.steps or job.has_ended):
                    job.status = "waiting"
                    self._run(job)

    def act(self, verb, job):
        """Returns whether it has changed anything."""
        if verb == "retry":
            if can := job.status in GIVEN_UP and not self._is_left_to_parent(job):
                job.status = "pending"
            return can
        if (can := job.status in UNFINISHED) or verb == "delete":
            told = job.told
            self._end(job, "buried" if verb == "bury" else "cancelled") if job.status != "completed" else None
            if verb == "delete":
                job.status, job.told = "gone", told or job.told
        return can or verb == "delete"

    def pass_a_day(self):
        for job in self.jobs.values():
            job.done |= job.begun
            if job.steps is None and job.status == "pending" and not job.has_ended:
                self._end(job, "cancelled")

    def _is_left_to_parent(self, job):
        call = job.parent
        if not call or call.job.status == "completed":
            return False
        if call.job.status in ("gone", "cancelled") or (call.was_undone and (call.is_stale or call.verdict)):
            return True
        return call.job.status == "buried" and self._is_left_to_parent(call.job)

    def _run(self, job):
        for n, (kind, *more) in enumerate(job.steps or ()):
            if kind == "call":
                if (verdict := self._call(job, n, more[1])) is None:
                    return None
                if verdict != "completed" and not more[0]:
                    job.calls[n].verdict = None
                    return self._end(job, verdict)
            elif kind == "fail":
                if job.path not in self.mended:
                    return self._end(job, "buried")
            elif n not in job.done:
                if kind in ("signal", "sleep"):
                    return job.begun.update([n] * (kind == "sleep"))
                job.done.add(n)
                job.to_undo += [n] * (kind == "undone")
                self.effects[job.path].append(f"do {n}")
        return self._end(job, "completed")

    def _call(self, job, n, programs):
        call = job.calls.setdefault(n, Call(job))
        if not call.children:
            call.children = [self._new(f"{job.path}.{n}{k}", steps, call) for k, steps in enumerate(programs)]
        for k, child in enumerate(call.children if call.is_stale else ()):
            if child.status == "gone" and child.told != "completed":
                call.children[k] = self._new(child.path, child.steps, call)
            elif child.told != "completed":
                child.status, child.told = "pending" if child.status in GIVEN_UP else child.status, None
        call.is_stale = False
        if not call.verdict and all(child.told for child in call.children):
            for child in call.children:
                child.told = None if child.status in UNFINISHED else child.told
            if all(child.told for child in call.children):
                call.verdict = next((c.told for c in call.children if c.told != "completed"), "completed")
        return call.verdict

    def _new(self, path, steps, call):
        self.jobs[path] = Job(path, steps, call)
        return self.jobs[path]

    def _end(self, job, status):
        job.status, job.has_ended = status, True
        if job.parent and not job.parent.verdict:
            job.told = status
        if status == "completed":
            return
        for call in job.calls.values():
            call.is_stale |= not call.verdict
            call.was_undone |= bool(job.to_undo)
            for child in call.children:
                if status == "cancelled" and child.status in UNFINISHED:
                    self._end(child, "cancelled")
        while job.to_undo:
            job.done.remove(n := job.to_undo.pop())
            self.effects[job.path].append(f"undo {n}")


class Real:
    def __init__(self, app, sql, steps):
        self.app, self.sql, self.effects, self.mended = app, sql, defaultdict(list), set()
        self.latest = defaultdict(int)
        undo = app.job(lambda value: self.effects[value[0]].append(f"undo {value[1]}"), name="undo")

        @app.job
        def node(path: str, steps: list | None) -> None:
            job = current_job()
            for n, (kind, *more) in enumerate(steps or ()):
                if kind == "call":
                    payloads = [{"path": f"{path}.{n}{k}", "steps": each} for k, each in enumerate(more[1])]
                    with suppress(*[JobFailed, JobCancelled] * more[0]):
                        job.call_many(
                            str(n),
                            node if more[1][0] else node.options(delay=DAY / 4, expires=DAY / 2),
                            payloads,
                        )
                elif kind == "fail" and path not in self.mended:
                    raise Bury
                elif kind == "signal":
                    job.wait_for(str(n))
                elif kind == "sleep":
                    job.sleep(str(n), DAY / 2)
                elif kind != "fail":
                    effect = lambda n=n: self.effects[path].append(f"do {n}") or (path, n)  # noqa: E731
                    job.once(str(n), effect, undo=undo if kind == "undone" else None)

        node.dispatch("0", steps)

    def jobs(self):
        """The latest of each path: a child that is dispatched anew has new children too."""
        found = self.app.jobs.list(handler="node", limit=1000)
        for job in found:
            self.latest[job.payload["path"]] = max(job.id, self.latest[job.payload["path"]])
        return {job.payload["path"]: job for job in found if job.id in self.latest.values()}

    def statuses(self):
        return {path: "waiting" if job.is_waiting else job.status for path, job in self.jobs().items()}

    def act(self, verb, job_id, is_joined):
        with closing(self.sql.connect()) as connection:
            given = {"connection": connection if is_joined else None}
            if verb == "bury":
                changed = self.app.jobs.bulk("bury", [job_id], **given).apply()
            else:
                changed = getattr(self.app.jobs, verb)(job_id, **given)
            connection.commit()
        return changed is None or bool(changed)


def pick(chance, model):
    verb = chance.choice(
        ["cancel", "bury", "delete", "retry", "retry", "retry", "signal", "signal", "day", "purge"]
    )
    wanted = GIVEN_UP if verb == "retry" else UNFINISHED
    there = [job for job in model.jobs.values() if job.status != "gone"]
    likely = [job for job in there if job.status in wanted and (verb != "delete" or job.path != "0")]
    return verb, chance.choice(
        likely if likely and (verb == "bury" or chance.random() < 0.8) else there or [None]
    )


def finish(real, flush, pass_time):
    """Send every signal, and let all time pass."""
    for _ in range(40):
        flush()
        if not (left := [job for job in real.jobs().values() if job.status == "pending"]):
            return
        for job in left:
            for n in range(6):
                real.app.jobs.signal(job.id, str(n))
        pass_time(DAY)
    pytest.fail(f"these wait for ever: {[real.app.jobs.explain(job.id) for job in left]}")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_end_of_any_job_has_the_effect_that_the_model_gives(app, sql, flush, pass_time, leftovers, seed):
    chance = random.Random(seed)
    steps = [["undone"], ["call", False, [draw(chance, 1), draw(chance, 1)]], *draw(chance, 1)]
    model, real = Model(steps), Real(app, sql, steps)
    for _ in range(14):
        model.settle()
        flush()
        assert real.statuses() == {
            path: job.status for path, job in model.jobs.items() if job.status != "gone"
        }
        assert real.effects == model.effects
        verb, job = pick(chance, model)
        if job is None or (
            verb in ("bury", "retry")
            and job.status in {"bury": (*GIVEN_UP, "completed"), "retry": ("pending",)}[verb]
        ):
            continue
        job_id = real.jobs()[job.path].id
        if verb == "day":
            model.pass_a_day()
            pass_time(DAY)
        elif verb == "purge":
            Operations(app).purge(0, None)
            for each in model.jobs.values():
                each.status = "gone" if each.status in ("completed", "cancelled") else each.status
        elif verb == "signal":
            for n in (n for n, step in enumerate(job.steps or ()) if step == ["signal"]):
                is_delivered = n not in job.done and job.status not in ("completed", "cancelled")
                assert app.jobs.signal(job_id, str(n)) == is_delivered
                job.done.update([n] * is_delivered)
        else:
            if verb == "retry":
                model.mended.add(job.path)
                real.mended.add(job.path)
            assert real.act(verb, job_id, chance.random() < 0.3) == model.act(verb, job), (verb, job.path)
    finish(real, flush, pass_time)
    app.jobs.bulk("delete", handler="node").apply()
    flush()
    assert leftovers() == []


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_changes_with_no_worker_between_them_leave_nothing_waiting_or_half_undone(
    app, sql, flush, pass_time, seed
):
    chance = random.Random(seed)
    steps = [["undone"], ["call", False, [draw(chance, 1), draw(chance, 1)]], *draw(chance, 1)]
    real = Real(app, sql, steps)
    for _ in range(6):
        flush()
        real.mended |= set(chance.sample(paths := sorted(real.jobs()), len(paths) // 2))
        for job in chance.choices(list(real.jobs().values()), k=5):
            with suppress(QueuetyError):  # it does not apply to this job
                real.act(chance.choice(["cancel", "bury", "retry", "retry"]), job.id, chance.random() < 0.5)
    finish(real, flush, pass_time)
    for path, job in real.jobs().items():
        undone, in_effect = [n for n, step in enumerate(job.payload["steps"] or ()) if step == ["undone"]], []
        for verb, n in map(str.split, real.effects[path]):
            if verb == "undo":
                assert in_effect.pop() == n
            elif int(n) in undone:
                in_effect.append(n)
        assert list(map(int, in_effect)) == (undone if job.status == "completed" else []), path
