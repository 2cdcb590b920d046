"""The kinds of callable that an app registers, in a module whose annotations are all text."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

import attrs
import pydantic
import pytest

from queuety import PayloadError, Queuety, UsageError, testing

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

DAY = date(2027, 1, 2)


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("session", *args, **kwargs)

    return wrapper


def close(day: date, note: str = "") -> Session:
    return day


class Books:
    def __call__(self, day: date):
        return day

    def close(self, day: date):
        return day

    @classmethod
    async def aclose(cls, day: date):
        return day


class Handles:
    def handle(self):
        return self.day


class Model(Handles, pydantic.BaseModel):
    day: date


@attrs.define
class Attrs(Handles):
    day: date


@dataclass
class Data(Handles):
    day: date


@pytest.mark.parametrize(
    "target",
    [
        *(
            close,
            functools.partial(close, note="a"),
            functools.lru_cache(close),
            pydantic.validate_call(Books().close),
        ),
        *(Books(), Books().close, Books.aclose, Model, Attrs, Data),
    ],
)
def test_each_gets_its_arguments_as_annotated(target):
    app = Queuety()
    app.job(target, name="job")
    assert testing.run(app, "job", {"day": "2027-01-02"}).returned == DAY
    with pytest.raises(PayloadError, match="`day`"):
        app.dispatch("job", {"day": "junk"})


def test_what_a_decorator_injects_is_no_argument(app, sql):
    seen = []

    @with_session
    def work(session: Session, day: date) -> Session:
        seen.append((session, day))

    with pytest.raises(PayloadError, match=r'`session` is missing.*injected=\["session"\]'):
        app.job(work, name="unaware").dispatch(day=DAY)
    job = app.job(work, injected=["session"])
    assert sql.job(job.dispatch(DAY))["payload"] == '{"day":"2027-01-02"}'
    with pytest.raises(PayloadError, match="`session` is unknown; it is injected"):
        job.dispatch(day=DAY, session=1)
    step = app.step(with_session(lambda session, state: seen.append(session)), name="s", injected="session")
    app.workflow("w").then(step).dispatch()
    app.worker().flush()
    assert seen == [("session", DAY), "session"]


def test_what_cannot_be_a_job_as_it_stands_is_told_how():
    class Yields:
        def __call__(self):
            yield

    app = Queuety()
    for mistake, message in [
        (lambda: app.job(functools.partial(close)), "give the job a name="),
        (lambda: app.job(Yields(), name="a"), "remove its `yield`"),
        (lambda: app.job(close, injected=["db"]), "no parameter 'db'.*it takes day, note"),
        (lambda: app.job(Books.close).dispatch(day=DAY), "`self` is missing; a method is a job only once"),
    ]:
        with pytest.raises(UsageError, match=message):
            mistake()


def test_an_attribute_that_looks_like_a_limit_is_pointed_out(caplog):
    @dataclass
    class Sync:
        timeout: int = 5  # an argument
        tries = 1
        cost_units = 2

        def handle(self): ...

    Queuety().job(Sync, cost_units=2)
    assert caplog.messages == [
        "the attribute `tries` of job Sync sets no limit; for one, write @app.job(max_attempts=...)"
    ]
