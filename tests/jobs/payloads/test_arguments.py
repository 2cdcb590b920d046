"""A job gets a value equal to the one dispatched, or the dispatch is refused with the argument and a cure."""

import base64
import collections
import enum
import io
import ipaddress
import subprocess
import sys
import types
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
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
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from queuety import PayloadError, Queuety, testing

NONE = object()
KEY = UUID(int=7)
REPEATED_HOUR = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))


class Color(enum.Enum):
    RED = 1


class Size(enum.StrEnum):
    LARGE = "large"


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


class Summer(tzinfo):
    """As dateutil's zones, it has rules and no name."""

    def utcoffset(self, moment):
        return moment and timedelta(hours=4 < moment.month < 10)


@dataclass
class Anything:
    value: Any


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
        (NONE, [Status.DRAFT]),
        (str, mark_safe("<b>")),
        (SafeString, mark_safe("<b>")),
        (NONE, {mark_safe("a"): [lazystr("b")]}),
        (Status, Status.DRAFT),
        (str, Status.DRAFT),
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
        (list[str], {"b", "c", "a"}, ["a", "b", "c"]),
        (list, (Decimal(1), {1}), [Decimal(1), {1}]),
        (tuple[str, Any], [KEY, KEY], (str(KEY), KEY)),
    ],
)
def test_a_value_changes_its_form_only_as_its_annotation_says(annotation, value, received):
    assert arrival(annotation, value) == received


class Meeting(pydantic.BaseModel, strict=True):
    starts_at: datetime = pydantic.Field(alias="startsAt")
    color: Color = Color.RED
    key: UUID = KEY


@dataclass
class Agenda:
    meetings: list[Meeting]
    at: datetime | None = None


class Slot(msgspec.Struct, tag=True, array_like=True):
    at: datetime


class Visit(msgspec.Struct, tag=True, rename="camel", omit_defaults=True):
    free_form: Any = None
    some_ids: Sequence[int] = ()


class Noted(TypedDict):
    note: Any


@dataclass(frozen=True)
class Tags:
    names: Sequence[str] = ()


EVE = datetime(2026, 10, 24, 9, tzinfo=ZoneInfo("Europe/Paris"))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        *(
            (NONE, each)
            for each in (Decimal("1.5"), date.min, KEY, (1, 2), {1}, b"\xff", {1: "a"}, Path("/a"))
        ),
        (NONE, {(1, KEY): None, None: frozenset([time(1)]), 1.5: timedelta(-1), True: bytearray(b"a")}),
        (NONE, [collections.Counter("aa"), collections.defaultdict(list), collections.deque([1], 2)]),
        (
            NONE,
            [Fraction(1, 3), ZoneInfo("UTC"), ipaddress.ip_interface("::1/64"), collections.OrderedDict()],
        ),
        (dict, {"a": [Decimal(1)], 2: (3,)}),
        (list[Any] | None, [KEY, "text"]),
        (object, (1,)),
        (Anything, Anything({Decimal(1)})),
        (Noted, {"note": (KEY,)}),
        (Visit | Tagged, Visit(Decimal(1), (1, 2))),
        (Loose, Loose(extra={"a": Decimal(1), "b": {1: (date.min,)}, "c": {KEY}})),
        (Decimal | str, Decimal(1)),
        (list[float | Decimal], [Decimal("1.5"), 1.5]),
        (bytes | None, base64.b64decode("null")),
        (Decimal | str, "1"),
        (date | datetime, datetime(2027, 1, 1)),
        (list[int] | tuple[int, ...], (1,)),
        (dict[tuple[int, int], bool], {(1, 2): True}),
        (dict[str, Sequence[int]], {"a": (1,), "b": [2]}),
        (Iterable[int], {1}),
        (Tags, Tags(("a",))),
        *((annotation, each) for annotation in (NONE, datetime) for each in (EVE, REPEATED_HOUR)),
        (NONE, datetime(2026, 3, 29, 2, 30, tzinfo=EVE.tzinfo)),  # the clocks skip it
        (time, time(9, tzinfo=EVE.tzinfo)),
        (dict[datetime, set[datetime]], {EVE: {REPEATED_HOUR}}),
        (Moment, Moment(2027, 1, 1, tzinfo=EVE.tzinfo)),
        (Slot, Slot(EVE)),
        (list[Meeting], [Meeting(startsAt=REPEATED_HOUR, color=Color.RED, key=KEY), Meeting(startsAt=EVE)]),
        (Agenda, Agenda([Meeting(startsAt=EVE)], EVE)),
    ],
    ids=lambda value: "",
)
def test_a_value_keeps_its_types_and_its_zone_wherever_the_annotation_leaves_them_open(annotation, value):
    assert repr(arrival(annotation, value)) == repr(value)


def test_a_day_after_nine_in_paris_is_nine_in_paris():
    assert (arrival(datetime, EVE) + timedelta(days=1)).astimezone(UTC).hour == 8


class Open(pydantic.BaseModel, extra="allow"):
    patch: Patch | None = None


class Renamed(pydantic.BaseModel):
    name: str = pydantic.Field(
        "", validation_alias=pydantic.AliasChoices("title", pydantic.AliasPath("names", 0))
    )


class Legacy(pydantic.BaseModel):
    name: str

    @pydantic.model_validator(mode="before")
    @classmethod
    def from_old_key(cls, given):
        return {"name": given["old"]}


@pytest.mark.parametrize(
    ("annotation", "value", "key"),
    [
        (Point, {"x": 1, "tagz": []}, "tagz"),
        (set[Point], [{"x": 1, "tagz": []}], "tagz"),
        (dict[str, list[Box]], {"a": [{"day": date.min, "dya": "hunter2"}]}, "dya"),
        (Visit, {"type": "Visit", "free_form": 1}, "free_form"),
        (list[Subset], [{"a": 1, "b": "hunter2"}], "b"),
        (Patch, {"nmae": "hunter2"}, "nmae"),
        (Basket, {"orders": [{"day": date.min, "unit_price": 1}]}, "unit_price"),
        (Open, {"other": 1, "patch": {"nmae": "a"}}, "nmae"),
        (pydantic.RootModel[list[Patch]], [{"nmae": "a"}], "nmae"),
    ],
    ids=lambda value: "",
)
def test_a_misspelt_key_is_refused(annotation, value, key):
    with pytest.raises(PayloadError, match=f"`data`: the key `{key}` is unknown") as refusal:
        arrival(annotation, value)
    assert "hunter2" not in str(refusal.value)


def test_a_key_that_the_class_takes_in_its_own_way_is_not_refused():
    assert arrival(Order, {"day": date.min, "unitPrice": 2}).unit_price == 2
    assert arrival(Open, {"other": (1,)}).other == (1,)
    assert arrival(Renamed, {"title": "a"}).name == arrival(Renamed, {"names": ["a"]}).name == "a"
    assert arrival(Legacy, {"old": "a"}).name == "a"
    assert arrival(Visit, {"type": "Visit", "freeForm": 1}) == Visit(1)


def test_an_array_a_repeated_hour_and_unset_fields_survive():
    array = arrival(np.typing.NDArray[np.uint8], np.eye(2, dtype=np.uint8))
    assert (array.tolist(), array.dtype) == ([[1, 0], [0, 1]], np.uint8)
    assert arrival(datetime, REPEATED_HOUR).timestamp() == REPEATED_HOUR.timestamp()
    assert arrival(Patch, Patch(name=None)).model_dump(exclude_unset=True) == {"name": None}


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (str, b"ab", "bytes would arrive as str"),
        (dict[str, str], {1: "a"}, r"annotate it as dict\[int"),
        (NONE, {1: "a", "1": "b"}, "keys of one type"),
        (NONE, Size.LARGE, "annotate it as Size"),
        (dict, {"a": [Color.RED]}, "annotate it as Color"),
        (NONE, {Color.RED: 1}, "annotate it as Color"),
        (Anything, Anything({"a": Point(1)}), "Point would arrive as dict"),
        (NONE, Pair(date.min, 1), "annotate it as Pair"),
        (NONE, Moment(2027, 1, 1), "Moment would arrive as datetime"),
        (NONE, collections.defaultdict(lambda: 1), "defaultdict would arrive as dict"),
        (collections.deque, collections.deque([Color.RED]), "annotate it as Color"),
        (Loose, Loose(extra={"a": Size.LARGE}), "in Loose.extra, a value of type Size"),
        (Loose, {"extra": {"a": Color.RED}}, "annotate it as Color"),
        (NONE, range(3), "range would arrive as list"),
        (datetime, datetime(2027, 1, 1, tzinfo=Summer()), "no name to store.*ZoneInfo"),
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
        (np.ndarray, np.zeros(1, np.uint8), r"annotate it as NDArray\[np.uint8\]"),
        (np.uint8, 300, "out of bounds"),
        (np.int64, 1.7, "Expected `int`"),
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
    with pytest.raises(PayloadError, match=r"state field 'data'.*Point would arrive as dict.*convert it"):
        flow.dispatch({"data": Point(1)})
    with pytest.raises(PayloadError, match="'colors': a value of type Color"):
        app.workflows.signal(flow.dispatch({"html": mark_safe("<b>")}), "go", {"colors": [Color.RED]})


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
