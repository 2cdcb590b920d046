"""One conversion serves arguments, results, steps and state, and the stored JSON stays plain."""

import json
import random
from collections import Counter, deque
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from types import SimpleNamespace
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from queuety import PayloadError, Queuety, UsageError, current_job, testing

PRICE = Decimal("1.50")
PARIS = ZoneInfo("Europe/Paris")
_LEAVES = (
    lambda draw: draw.choice([None, True, "", "1.50", "é\n\x1f'%s", 1.5, -(2**70)]),
    lambda draw: Decimal(draw.randrange(10**30)).scaleb(-draw.randrange(40)),
    lambda draw: date.fromordinal(draw.randrange(1, 10**6)),
    lambda draw: time(draw.randrange(24), microsecond=1),
    lambda draw: timedelta(microseconds=draw.randrange(-(10**15), 10**15)),
    lambda draw: UUID(int=draw.getrandbits(128)),
    lambda draw: draw.randbytes(5),
    lambda draw: datetime(
        draw.choice([1890, 2026]),
        10,
        25,
        2,
        30,
        fold=draw.randrange(2),
        tzinfo=draw.choice([None, UTC, PARIS]),
    ),
)


def drawn(draw, depth=3, *, hashable=False):
    """A value, and an annotation that gives all, some or nothing of its type."""
    kinds = (tuple, frozenset) if hashable else (tuple, frozenset, list, set, dict, deque)
    if not depth or draw.random() < 0.3:
        value = draw.choice(_LEAVES)(draw)
        return value, draw.choice([Any, type(value)])
    kind = draw.choice(kinds)
    hashable = hashable or kind in (set, frozenset)
    parts = [drawn(draw, depth - 1, hashable=hashable) for _ in range(draw.randrange(4))]
    items, hints = [item for item, _ in parts], tuple(hint for _, hint in parts)
    common = hints[0] if len(set(hints)) == 1 else Any
    if kind is dict:
        keys = (draw.choice([str(n), n, (n, drawn(draw, 1, hashable=True)[0])]) for n in range(len(items)))
        return dict(zip(keys, items, strict=True)), draw.choice([Any, dict, dict[Any, common]])
    return kind(items), draw.choice([Any, kind, tuple[hints] if kind is tuple else kind[common]])


def exactly(value):
    """What differs unless two values are equal, and of the same types and zones throughout."""
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(exactly, value), key=repr)
    return (
        (type(value), list(map(exactly, value))) if isinstance(value, list | tuple | deque) else repr(value)
    )


def test_any_value_arrives_as_it_was_by_every_way(app, flush):
    draw, seen = random.Random(1), {}
    values, hints = zip(*(drawn(draw) for _ in range(150)), strict=True)

    def typed(data):
        seen["annotated argument"] = data
        return data

    typed.__annotations__ = {"data": tuple[hints], "return": tuple[hints]}
    typed = app.job(typed, store_result=True)

    @app.job(store_result=True, backoff=[0])
    def loose(data, **more):
        job = current_job()
        seen[f"once in attempt {job.attempt}"] = job.once("step", lambda: data)
        if job.attempt == 1:
            job.checkpoint(data)
            raise RuntimeError
        seen.update({"argument": data, "keyword": more["other"], "checkpoint": job.saved})
        return data

    @app.step
    def first(state):
        seen["first state"] = state["start"]
        return {"data": state["start"]}

    @app.step
    def item(state):
        seen["state of an item"] = state["data"]
        return state["item"]

    @app.job
    def middle(data):
        return data

    flow = app.workflow("w").then(first).for_each("items", item, into="copies").wait_for_signal("go")
    run_id = flow.then(middle).dispatch({"start": values, "items": [values[:70], values[70:]]})
    app.workflows.signal(run_id, "go", {"signal": values})
    typed_id, loose_id = typed.dispatch(values), loose.dispatch(values, other=values)
    flush()

    state = app.workflows.get(run_id).state
    seen |= {"items": sum(state["copies"], ()), "signal": state["signal"], "job as a step": state["middle"]}
    seen |= {"annotated result": typed.result(typed_id, 0), "result": loose.result(loose_id, 0)}
    seen |= {"result by id": app.jobs.result(loose_id, 0), "result of get": app.jobs.get(loose_id).result}
    assert len(seen) == 15
    for way, arrived in seen.items():
        assert (way, exactly(arrived)) == (way, exactly(values))


def test_the_payload_stays_plain_and_only_what_json_lacks_is_stored_beside_it(app, sql):
    job = app.job(lambda **anything: None, name="job")
    plain, typed = job.dispatch(a=[1, {"b": None}]), job.dispatch(a=[PRICE] * 1000, b=(1,), c=1)
    assert sql.job(plain)["payload_types"] is None
    assert json.loads(sql.job(typed)["payload"]) == {"a": ["1.50"] * 1000, "b": [1], "c": 1}
    assert len(sql.job(typed)["payload_types"]) < 100


@pytest.mark.parametrize(
    ("change", "arrives"),
    [
        ("""payload = '{"a": "2", "b": "1.50"}'""", ("2", PRICE)),
        ("payload_types = 'junk'", ("1.50", "1.50")),
        ("payload_types = REPLACE(payload_types, 'decimal', 'os.system')", ("1.50", "1.50")),
    ],
)
def test_types_count_only_for_the_value_that_they_were_stored_with(app, flush, sql, change, arrives):
    seen = []
    app.job(lambda a, b: seen.append((a, b)), name="job").dispatch(PRICE, PRICE)
    sql.rows(f"UPDATE queuety_jobs SET {change}")
    flush()
    assert seen == [arrives]


def test_hooks_batches_and_debounces_keep_the_types(app, flush):
    seen = []
    job = app.job(lambda n: seen.append(n), name="job", failed=lambda error, n: seen.append(("failed", n)))
    app.job(lambda n: 1 / 0, name="bad", max_attempts=1, failed=lambda error, n: seen.append(n)).dispatch(
        date.min
    )
    app.jobs.bulk("bury", [job.dispatch(PRICE)]).apply()  # so an internal job calls its hook
    batch = app.batch("b")
    batch.add_many(job, [{"n": (1,)}])
    batch.dispatch()
    for value in (date.max, PRICE):
        debounced = job.options(unique="key", debounce=60).dispatch(value)
    app.jobs.retry(debounced)
    flush()
    assert Counter(seen) == Counter([date.min, ("failed", PRICE), (1,), PRICE])


def test_items_that_share_a_large_state_get_their_own_typed_values(app, flush):
    @app.job(max_attempts=1)
    def price(amount, days):
        days.add(date.max)
        return amount / (amount - 1), len(days)

    flow = app.workflow("w").for_each(
        "items", price, into="prices", on_error="continue", errors_into="errors"
    )
    items = [{"amount": Decimal(1)}, {"amount": Decimal(2)}]
    run_id = flow.dispatch({"items": items, "days": {date.min}, "blob": "x" * 20_000})
    flush()
    state = app.workflows.get(run_id).state
    assert exactly([state["prices"], state["days"]]) == exactly([[None, (Decimal(2), 2)], {date.min}])
    assert exactly(state["errors"][0]["item"]) == exactly(items[0])


@dataclass
class Invoice:
    total: Decimal


def test_a_class_of_the_apps_passes_between_jobs_that_annotate_it_and_is_otherwise_refused(app, flush):
    seen = []

    @app.job
    def invoice() -> Invoice:
        return Invoice(PRICE)

    @app.job
    def send(invoice: Invoice):
        seen.append(invoice)

    app.workflow("w").then(invoice).then(send).dispatch()
    loose = (
        app.job(lambda: Invoice(PRICE), name="job"),
        app.step(lambda state: {"invoice": Invoice(PRICE)}, name="step"),
    )
    runs = [app.workflow("w").then(each).dispatch() for each in loose]
    flush()
    assert seen == [Invoice(PRICE)]
    for run_id in runs:
        assert "Invoice would arrive as dict" in app.workflows.get(run_id).error


def test_a_job_under_test_gets_and_keeps_the_same_values():
    app, kept = Queuety(), testing.Checkpoints(saved=(PRICE,))

    @app.job
    def job(day):
        current_job().checkpoint({day})
        return day, current_job().once("step", lambda: PRICE)

    assert testing.run(app, job, {"day": date.min}, checkpoints=kept).returned == (date.min, PRICE)
    assert kept == testing.Checkpoints({date.min}, {"step": PRICE})
    assert testing.run(app, app.step(lambda state: state, name="s"), {"a": PRICE}).returned == {"a": PRICE}


@pytest.mark.parametrize(
    "value", [uuid4(), (1,), [PRICE], StrEnum("Plan", "free").free], ids=lambda value: ""
)
def test_metadata_that_would_change_is_refused(value):
    with pytest.raises(UsageError, match=r"metadata field 'a'.*convert it first"):
        Queuety().dispatch("job", metadata={"a": value})


def release(make_app, seen, *fields):
    app = make_app()
    handle = {"handle": lambda self: seen.append(vars(self))}
    return app, app.job(make_dataclass("Sync", [("n", int), *fields], namespace=handle))


def test_old_workers_run_a_class_job_that_has_gained_fields_with_defaults(make_app, sql):
    seen = []
    old, _ = release(make_app, seen)
    new, sync = release(make_app, seen, ("full", bool, False), ("tags", list, field(default_factory=list)))
    job_id = new.dispatch(sync(1), unique=True)
    assert new.dispatch("Sync", {"n": 1, "full": False, "tags": []}, unique=True) == job_id
    asks_for_more = new.dispatch(sync(2, full=True))
    old.worker().flush()
    assert (seen, sql.state(asks_for_more)) == ([{"n": 1}], ("pending", 1))


def test_an_instance_arrives_with_its_own_fields_though_a_default_has_changed(make_app):
    seen = []
    old, charge = release(make_app, seen, ("currency", str, "EUR"))
    new, _ = release(make_app, seen, ("currency", str, "USD"))
    assert old.jobs.get(old.dispatch(charge(1, "EUR"))).payload == {"n": 1, "currency": "EUR"}
    new.worker().flush()
    assert seen == [{"n": 1, "currency": "EUR"}]


def test_what_a_factory_makes_is_no_default_that_an_old_worker_could_ignore(make_app, sql):
    old, _ = release(make_app, [])
    new, sync = release(make_app, [], ("key", UUID, field(default_factory=uuid4)))
    job_id = new.dispatch(sync(1))
    old.worker().flush()
    assert sql.state(job_id) == ("pending", 1)


def test_an_instance_that_a_worker_would_make_differently_is_refused(app, flush):
    seen = []

    @app.job
    @dataclass
    class Charge:
        cents: int
        note: Any = ""

        def __post_init__(self):
            self.cents, self.note = self.cents * 100, self.note.strip()

        def handle(self):
            seen.append(self.cents)

    @app.job
    class Mail:
        def __init__(self, **options):
            self.options = options

        def handle(self): ...

    @app.job
    class Open(pydantic.BaseModel, extra="allow"):
        def handle(self):
            seen.append(self.model_extra)

    @app.job
    @dataclass
    class Wipe:
        dry_run: InitVar[bool] = False
        mode: str = field(init=False)

        def __post_init__(self, dry_run):
            self.mode = "dry" if dry_run else "live"

        def handle(self): ...

    @app.job
    class Aliased(pydantic.BaseModel):
        sender: str = pydantic.Field("noreply", alias="from")

        def handle(self): ...

    with pytest.raises(PayloadError, match="another `sender`"):
        app.dispatch(Aliased(**{"from": "ada"}))
    with pytest.raises(PayloadError, match="another `cents`"):
        testing.run(app, Charge(5))
    for instance, name in ((Charge(5), "cents"), (Mail(to="ada"), "options"), (Wipe(True), "mode")):
        with pytest.raises(PayloadError, match=f"would have another `{name}` in the worker"):
            app.dispatch(instance)
    app.dispatch(Charge, {"cents": 5})
    app.dispatch(Charge(0, " harmless "))
    app.dispatch(Open(colour="red"))
    flush()
    assert seen == [500, 0, {"colour": "red"}]


class Tenanted:
    dry_run = False

    def __init__(self, tenant="public", key=None):
        self.tenant, self.key, self.user = tenant, key or uuid4(), None

    def handle(self): ...


class PassesOn(Tenanted):
    def __init__(self, **options):
        super().__init__(**{"key": "fixed"} | options)


class MakesAKey(Tenanted):
    def __init__(self, **options):
        super().__init__(**options)


@dataclass
class MakesAClient:
    region: InitVar[str] = "us"

    def __post_init__(self, region):
        self.client = SimpleNamespace(region=region)

    def handle(self): ...


class TakesNothing(Tenanted):
    def __init__(self):
        super().__init__()


class Private(pydantic.BaseModel):
    _tenant: str | None = None

    def handle(self): ...


@dataclass
class Reverses:
    ids: list[int]

    def __post_init__(self):
        self.ids = self.ids[::-1]

    def handle(self): ...


@pytest.mark.parametrize(
    ("job", "later", "name"),
    [
        (PassesOn(tenant="acme"), {}, "tenant"),
        (MakesAKey(key=uuid4()), {}, "key"),
        (MakesAClient("eu"), {}, "client"),
        (TakesNothing(), {"tenant": "acme"}, "tenant"),
        (TakesNothing(), {"tenant": ""}, "tenant"),
        (TakesNothing(), {"dry_run": True}, "dry_run"),
        (TakesNothing(), {"unheard_of": 1}, "unheard_of"),
        (TakesNothing(), {"user": object()}, "user"),
        (Private(), {"_tenant": "acme"}, "_tenant"),
        (Reverses([1, 2, 3]), {}, "ids"),
    ],
)
def test_a_value_that_would_not_reach_the_worker_is_refused(app, job, later, name):
    app.job(type(job))
    for attribute, value in later.items():
        setattr(job, attribute, value)
    with pytest.raises(PayloadError, match=f"another `{name}` in the worker"):
        app.dispatch(job)


def test_what_a_class_does_harmlessly_is_accepted_and_an_unset_field_stays_unset(app, flush):
    seen, chance, clock = [], random.Random(1), [1_800_000_000]

    @app.job
    class Mail:
        def __init__(self, user: int, to: list[int], price: Decimal):
            assert len(to) <= 2
            self.user, self.to, self.price = str(user), list(set(to)), price
            self.header, self.total, self._sender = str(self.to), price * 2, None
            self.made, self.client, self.coin = uuid4(), object(), chance.random() < 0.5
            self.second, self.file = clock[0], f"{datetime.fromtimestamp(clock[0]):%Y%m%d_%H%M%S}.eml"

        @property
        def sender(self):
            self._sender = self._sender or object()
            return self._sender

        @cached_property
        def subject(self):
            return "Hello"

        def handle(self):
            seen.append((self.user, sorted(self.to)))

    @app.job
    class Patch(pydantic.BaseModel):
        name: str | None = None
        email: str | None = None
        labels: list[str] = ["new"]

        def handle(self):
            seen.append(self.model_dump(exclude_unset=True))

    @app.job
    class Rename(msgspec.Struct):
        name: str | msgspec.UnsetType = msgspec.UNSET

        def handle(self):
            seen.append(self.name)

    for _ in range(20):
        mail = Mail(1, [7, 15], 5)
        assert (mail.subject, bool(mail.sender)) == ("Hello", True)
        clock[0] += 1
        app.dispatch(mail)
    app.dispatch(Mail(1, [7, 15], 5))  # which has loaded nothing
    app.dispatch(Patch(name=None))
    app.dispatch(Rename())
    app.dispatch(app.job(PassesOn)())
    flush()
    assert seen == [*[("1", [7, 15])] * 21, {"name": None}, msgspec.UNSET]


def test_a_job_as_a_step_loses_no_key_of_the_state(app, flush):
    @app.job(max_attempts=1)
    def send(invoice: Invoice): ...

    run_id = app.workflow("w").then(send).dispatch({"invoice": {"total": PRICE, "totl": 1}})
    flush()
    assert "`totl` is unknown to Invoice" in app.workflows.get(run_id).error
