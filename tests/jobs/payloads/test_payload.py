import datetime
import decimal
import enum
import json
import uuid
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import msgspec
import pytest

from queuety import PayloadError


class Size(enum.Enum):
    LARGE = "large"


@dataclass
class Line:
    sku: str
    extras: dict[str, int] = field(default_factory=dict)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_arguments_arrive_as_their_annotations_say(app):
    seen = []

    @app.job
    def order(
        n: int,
        day: datetime.date,
        key: uuid.UUID,
        total: decimal.Decimal,
        size: Size,
        lines: list[Line],
        note="-",
    ):
        seen.append((n, day, key, total, size, lines, note))

    values = (
        42,
        datetime.date(2026, 1, 2),
        uuid.uuid4(),
        decimal.Decimal("1.10"),
        Size.LARGE,
        [Line("é☕😀")],
    )
    order.dispatch("42", *values[1:])
    app.worker().flush()
    assert seen == [(*values, "-")]


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ({}, "`n` is missing"),
        ({"n": "many"}, "`n`: Expected `int`"),
        ({"n": 1, "m": 2}, "`m` is unknown"),
        ({"n": 1, "data": [float("nan")]}, "'data' is not JSON"),
        ({"n": 1, "data": object()}, "'data' is not JSON"),
        ({"n": 1, "data": "\ud800"}, "'data' is not JSON"),
        ({"n": 1, "data": nested(64)}, "64 levels"),
        ({"n": 1, "data": nested(100_000)}, "64 levels"),
        ({"n": 1, "data": "x" * 2**20}, "past the limit of 1,048,576"),
        ([1], "must map names to values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_payload_that_cannot_fit_is_refused_and_nothing_is_written(app, sql, payload, message):
    @app.job
    def count(n: int, data=None): ...

    with pytest.raises(PayloadError, match=message):
        app.dispatch("count", payload)
    with pytest.raises(PayloadError, match=f"payload 1501: .*{message}"):
        app.dispatch_many(count, [{"n": 1}] * 1500 + [payload])
    assert sql.count() == 0


def test_rows_of_other_programs_are_read_as_php_writes_them(app, sql):
    seen = []

    @app.job(name=r"App\Jobs\Sync")
    @dataclass
    class Sync:
        options: dict[str, str] | None = None
        lines: list[Line] = field(default_factory=list)

        def handle(self):
            seen.append((self.options, self.lines))

    payload = {"options": [], "lines": [{"sku": "a", "extras": []}], "new": 1, "__chain_catch": "X"}
    sql.insert(handler=r"App\Jobs\Sync", payload="[]")
    sql.insert(handler=r"app\jobs\sync", payload=json.dumps(payload))
    assert app.worker().flush() == 2
    assert seen == [(None, []), ({}, [Line("a")])]


def test_a_misfit_is_retried_if_the_code_changed_and_buried_if_it_never_fitted(make_app, sql):
    old, new = make_app(), make_app()
    checked = old.job(lambda a, b: None, name="job").dispatch(a=1, b=2)
    foreign = sql.insert(handler="job", payload='{"b": 2}')
    new.job(lambda a: None, name="job")
    new.worker().flush()
    assert (sql.state(checked), sql.state(foreign)) == (("pending", 1), ("buried", 1))
    assert "`b` is unknown" in sql.job(checked)["error_message"]
    assert "`a` is missing" in sql.job(foreign)["error_message"]


@pytest.mark.parametrize(
    "payload", ["{broken", "", "7", "[1]", "[" * 100_000, '"' + "x" * 9_000_000], ids=len
)
def test_an_unreadable_row_is_buried_and_holds_up_nothing(app, sql, payload):
    job = app.job(lambda: None, name="job")
    bad, good = sql.insert(handler="job", payload=payload), job.dispatch()
    app.worker().flush()
    assert (sql.state(bad), sql.state(good)) == (("buried", 1), ("completed", 1))
    assert "payload" in sql.job(bad)["error_message"]


@pytest.mark.parametrize("base", [msgspec.Struct, NamedTuple])
def test_a_class_with_no_init_of_its_own_is_converted_and_checked_too(app, base):
    seen = []

    @app.job
    class Close(base):
        day: date

        def handle(self):
            seen.append(self.day)

    app.dispatch("Close", {"day": "2027-01-31"})
    with pytest.raises(PayloadError, match="`day`"):
        app.dispatch("Close", {"day": "junk"})
    app.worker().flush()
    assert seen == [date(2027, 1, 31)]
