"""A job gets a value equal to the one dispatched, or the dispatch is refused with the argument and a cure."""

import collections
import enum
import io
import ipaddress
import subprocess
import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy as np
import pydantic
import pytest
from django.db.models import TextChoices
from django.utils.datastructures import MultiValueDict
from django.utils.functional import SimpleLazyObject, lazystr
from django.utils.safestring import SafeString, mark_safe
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from queuety import PayloadError, Queuety, testing

NONE = object()
KEY = UUID(int=7)
REPEATED_HOUR = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))


class Color(enum.Enum):
    RED = 1


class Status(TextChoices):
    DRAFT = "draft"


class Moment(datetime):
    """As pandas, pendulum and freezegun have."""


@dataclass(frozen=True)
class Point:
    x: int
    tags: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Pixel(Point):
    color: Color = Color.RED


@dataclass
class Cents:
    amount: int

    def __post_init__(self):
        self.amount *= 100


@attrs.define
class Box:
    day: date


class Tagged(msgspec.Struct, tag=True, rename="camel"):
    some_days: set[date]


class Pair(NamedTuple):
    day: date
    n: int


class Subset(TypedDict):
    a: int


class Order(pydantic.BaseModel):
    day: date
    key: UUID = pydantic.Field(default_factory=uuid4)
    unit_price: Decimal = pydantic.Field(Decimal(0), alias="unitPrice")


class Patch(pydantic.BaseModel):
    name: str | None = None
    site: pydantic.HttpUrl | None = None


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Hidden(pydantic.BaseModel):
    note: str | None = pydantic.Field(None, exclude=True)


class Loose(pydantic.BaseModel):
    blob: bytes = b""
    extra: dict[str, Any] = {}


@dataclass
class Basket:
    orders: list[Order] = field(default_factory=list)


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)


def arrival(annotation, value):
    """What a job gets, from the text that a dispatch would store."""

    def job(data):
        return data

    if annotation is not NONE:
        job.__annotations__["data"] = annotation
    app = Queuety()
    with testing.capture(app) as captured:
        app.job(job).dispatch(value)
    return testing.run(app, "job", captured.jobs[0].payload).returned


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (bytes, b"a\xffb"),
        (str, mark_safe("<b>")),
        (SafeString, mark_safe("<b>")),
        (NONE, {mark_safe("a"): [lazystr("b")]}),
        (NONE, Status.DRAFT),
        (Color, Color.RED),
        (list[Order], [Order(day=date(2027, 1, 2), unitPrice=Decimal("1.10"))]),
        (list[Order | Patch], [Patch(site="https://example.com/"), Order(day=date.min)]),
        (Basket, Basket([Order(day=date.max)])),
        (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/")),
        (Point, Point(1, frozenset("abc"))),
        (Point | Box, Box(date.max)),
        (Tagged, Tagged({date.min, date.max})),
        (Pair, Pair(date.min, 1)),
        (set[Point], {Point(1), Point(2)}),
        (dict[int, str], {1: "a"}),
        (dict[UUID, set[date]], {KEY: {date.min}}),
        (UUID | date, KEY),
        (Path | str, "https://a.b/c/"),
        (bytes | str, "test"),
        (Iterable[str], "abc"),
        (Order | np.ndarray, Order(day=date.min)),
        (UUID | int | str, "42"),
        (timedelta, timedelta(days=-1, microseconds=1)),
        (datetime, Moment(2027, 1, 1, tzinfo=UTC)),
        (Moment, Moment(2027, 1, 1, tzinfo=UTC)),
        (Path, Path("/a b")),
        (ZoneInfo, ZoneInfo("Asia/Tokyo")),
        (Fraction, Fraction(1, 3)),
        (ipaddress.IPv4Network, ipaddress.ip_network("10.0.0.0/8")),
        (collections.deque[date], collections.deque([date.min])),
        (collections.Counter[int], collections.Counter([1, 1])),
        (collections.defaultdict[int, date], collections.defaultdict(list, {1: date.min})),
        (Iterable[date], [date.min]),
        (Mapping[str, int], types.MappingProxyType({"a": 1})),
        (NONE, collections.OrderedDict(a=1)),
        (NONE, [np.int64(1), np.float32(0.1), np.float64(0.1), np.bool_(True), np.str_("a")]),
        (dict[int, float], {np.int8(1): np.float64(2)}),
        (int, 2**80),
    ],
)
def test_what_an_app_has_at_hand_arrives_equal(annotation, value):
    assert arrival(annotation, value) == value


@pytest.mark.parametrize(
    ("annotation", "value", "received"),
    [
        (list[int], range(3), [0, 1, 2]),
        (Sequence[str], {"b": 1, "a": 2}.keys(), ["b", "a"]),
        (list[list[float]], np.eye(2), [[1, 0], [0, 1]]),
        (str, Path("/a"), "/a"),
        (int, Color.RED, 1),
        (float, Decimal("0.1"), 0.1),
        (Point, {"x": "1"}, Point(1)),
        (NONE, (date.min, {KEY}, Decimal("1.10"), time(1)), ["0001-01-01", [str(KEY)], "1.10", "01:00:00"]),
    ],
)
def test_a_value_changes_its_form_only_as_its_annotation_or_the_manual_says(annotation, value, received):
    assert arrival(annotation, value) == received


def test_an_array_a_repeated_hour_and_unset_fields_survive():
    array = arrival(np.typing.NDArray[np.uint8], np.eye(2, dtype=np.uint8))
    assert (array.tolist(), array.dtype) == ([[1, 0], [0, 1]], np.uint8)
    assert arrival(datetime, REPEATED_HOUR).timestamp() == REPEATED_HOUR.timestamp()
    assert arrival(Patch, Patch(name=None)).model_dump(exclude_unset=True) == {"name": None}


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (NONE, b"ab", "bytes would arrive as str; annotate it as bytes"),
        (str, b"ab", "bytes would arrive as str"),
        (dict, {"a": [b"ab"]}, "bytes would arrive as str"),
        (NONE, {b"ab"}, "bytes would arrive as str"),
        (NONE, {1: "a"}, r"annotate it as dict\[int"),
        (NONE, {1: "a", "1": "b"}, "keys of one type"),
        (NONE, {(1, 2): "a"}, "use strings as keys"),
        (NONE, timedelta(1), "annotate it as timedelta"),
        (NONE, Color.RED, "annotate it as Color"),
        (Any, Point(1), "Point would arrive as dict"),
        (Point, Pixel(1), "Pixel would arrive as Point"),
        (set[Point], {Pixel(1)}, "Pixel would arrive as Point"),
        (Cents, Cents(1), "in Cents.amount"),
        (Subset, {"a": 1, "b": 2}, "would be lost"),
        (float, 2**53 + 1, "int would arrive as float"),
        (float, Decimal("0.12345678901234567890"), "Decimal would arrive as float"),
        (NONE, Patch(), "annotate it as Patch"),
        (Login, Login(password="hunter2"), "Login.password would not be read back"),
        (Hidden, Hidden(note="hunter2"), "Hidden.note would not be read back"),
        (Order, {"day": "hunter2"}, r"at `\$.day`"),
        (Loose, Loose(extra={"a": float("nan")}), "Loose.extra would not be read back"),
        (Loose, {"blob": b"ab"}, "bytes would not arrive as it is"),
        (Loose, {"extra": {"a": {1: 2}}}, "keys of type int"),
        (np.ndarray, np.zeros(1, np.uint8), r"annotate it as NDArray\[np.uint8\]"),
        (np.uint8, 300, "out of bounds"),
        (np.int64, 1.7, "Expected `int`"),
        (NONE, Path("/a"), "would arrive as str"),
        (NONE, np.eye(2), "ndarray would arrive as list"),
        (np.ndarray, np.zeros((0, 3)), "would not arrive as it is"),
        (NONE, np.datetime64("2027-01-01T00:00:00.000000001"), "astype"),
        (list[float], np.array([np.nan]), "pass None"),
        (User, User(id=1), "pass its id"),
        (User, {"id": 1}, "such as its id"),
        (NONE, SimpleLazyObject(lambda: User(id=1)), "type User.*pass its id"),
        (list[int], (n for n in [1]), r"make a list\(\)"),
        (dict, MultiValueDict({"a": [1, 2]}), "several values"),
        (NONE, io.BytesIO(), "store the file"),
        (list[int], range(10**12), "past the limit"),
        (NONE, [[[0] * 10**5] * 10**5] * 10**5, "past the limit"),
        (list[int], range(10**30), "past the limit"),
        (list[float], np.broadcast_to(0.0, (10**6, 10**6)), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_change_on_the_way_is_refused_with_its_name_and_a_cure(annotation, value, message):
    with pytest.raises(PayloadError, match=f"[`']data[`'].*{message}") as refusal:
        arrival(annotation, value)
    assert "hunter2" not in str(refusal.value)


def test_what_a_factory_has_made_is_not_made_again_in_the_worker():
    inner = pydantic.create_model("Inner", day=(date, pydantic.Field(default_factory=lambda: date.min)))
    outer = pydantic.create_model("Outer", items=(list[inner], ...))
    app = Queuety()
    with testing.capture(app) as captured:
        app.dispatch("job", {"data": outer(items=[inner()])})
    assert captured.jobs[0].payload == {"data": {"items": [{"day": "0001-01-01"}]}}


def test_long_text_is_cut_in_an_error():
    app = Queuety()
    app.job(lambda: None, name="none")
    for mistake in (lambda: app.dispatch("none", {"k" * 500_000: 1}), lambda: arrival(Color, "v" * 500_000)):
        with pytest.raises(PayloadError) as refusal:
            mistake()
        assert len(str(refusal.value)) < 300


def test_a_runs_state_and_a_signal_are_held_to_the_rule(app):
    flow = app.workflow("w").then(app.step(lambda state: None, name="s")).wait_for_signal("go")
    with pytest.raises(PayloadError, match=r"state field 'data'.*bytes would arrive as str.*convert it"):
        flow.dispatch({"data": b"ab"})
    with pytest.raises(PayloadError, match="'counts': keys of type int"):
        app.workflows.signal(flow.dispatch({"html": mark_safe("<b>")}), "go", {"counts": {1: 2}})


def test_models_reach_a_worker(app):
    seen, orders = [], [Order(day=date(2027, 1, 2))]

    @app.job
    def ship(orders: list[Order], html: str):
        seen.append((orders, html))

    ship.dispatch(orders, mark_safe("<b>"))
    app.worker().flush()
    assert seen == [(orders, "<b>")]


def test_no_library_is_imported_to_recognise_its_values():
    script = """if True:
        import decimal, sys, queuety, queuety.testing
        app = queuety.Queuety()
        with queuety.testing.capture(app):
            app.job(lambda a: None, name="a").dispatch({decimal.Decimal(1)})
        print(*sys.modules.keys() & {"pydantic", "numpy", "django", "sqlalchemy", "attr"})
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


_SCALARS = [bool, int, float, str, bytes, date, time, datetime, timedelta, UUID, Decimal, Color, Point, Pixel]
_KEYS = st.sampled_from([str, int, UUID, date, Color, bytes])
_TYPES = st.recursive(
    st.sampled_from(_SCALARS),
    lambda inner: st.one_of(
        inner.map(lambda item: list[item]),
        inner.map(lambda item: item | None),
        st.tuples(inner, inner).map(lambda items: tuple[items]),
        st.tuples(_KEYS, inner).map(lambda pair: dict[pair]),
        _KEYS.map(lambda item: set[item]),
    ),
    max_leaves=4,
)


def as_the_manual_says(value):
    """With no annotation, a tuple or set is a list, and a date, time, UUID or Decimal is its text."""
    if isinstance(value, dict):
        return {as_the_manual_says(key): as_the_manual_says(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [
            as_the_manual_says(each) for each in (sorted(value, key=repr) if type(value) is set else value)
        ]
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, UUID | Decimal) else value


@settings(derandomize=True, database=None, deadline=None, max_examples=250)
@given(st.data())
def test_whatever_is_accepted_arrives_equal(data):
    annotation = data.draw(_TYPES)
    value = data.draw(st.from_type(annotation))
    has_no_json = any(word in repr(value) for word in ("inf", "nan", "NaN", "Pixel"))  # or is a subclass
    try:
        assert "NaN" in repr(value) or arrival(annotation, value) == value
    except PayloadError:
        assert has_no_json
    try:
        received = arrival(NONE, value)
    except PayloadError:
        assert has_no_json or msgspec.json.decode(msgspec.json.encode(value)) != as_the_manual_says(value)
    else:
        assert received == as_the_manual_says(value)
