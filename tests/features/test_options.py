from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from queuety import Queuety, SchemaError, UsageError, testing
from queuety.db import migrations

SOON = datetime.now(UTC) + timedelta(days=1)
REFUSED = [
    ({"expires": datetime(2040, 1, 1)}, "expires has no time zone"),
    ({"expires": 0}, "expires must be more than 0"),
    ({"expires": "soon"}, "expires must be a length of time"),
    ({"expires": 60, "delay": 60}, "expire before it is due"),
    ({"expires": 60, "at": SOON}, "expire before it is due"),
    ({"expires": SOON, "delay": 10**6}, "expire before it is due"),
    ({"expires": SOON, "at": SOON}, "expire before it is due"),
    ({"expires": 5, "unique": "k", "debounce": 10}, "expire before it is due"),
    ({"unique": ""}, "unique key must be a non-empty string"),
    ({"unique": "k" * 192}, "192 characters"),
    ({"unique": 42}, "unique must be True or a key as text"),
    ({"unique": lambda: "k"}, "a function only in @app.job"),
    ({"order_key": " "}, "order_key must be a non-empty string"),
    ({"order_key": True}, "order_key must be a non-empty string"),
    ({"order_key": "k" * 192}, "192 characters"),
    ({"order_key": "k", "after": 1}, "order_key cannot be combined with after"),
    ({"debounce": 5}, "debounce needs a key"),
    ({"debounce": -1, "unique": "k"}, "debounce must be a length of time"),
    ({"debounce_max": 5, "unique": "k"}, "add debounce="),
    ({"debounce": 5, "debounce_max": 4, "unique": "k"}, "at least debounce"),
    ({"debounce": 5, "unique": "k", "delay": 1}, "leave out delay="),
    ({"debounce": 5, "unique": "k", "after": 1}, "debounced job takes no after"),
    ({"fair": True}, "fair is an option of the job"),
]


def test_what_makes_no_sense_is_refused_with_its_cause_and_stores_nothing(app, sql):
    for options, cause in REFUSED:
        with pytest.raises(UsageError, match=cause):
            app.dispatch("job", **options)
        with pytest.raises(UsageError, match=cause):
            app.dispatch_many("job", [{}], **options)
    assert sql.count() == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"debounce": 5}, "debounce needs a key"),
        ({"order_key": lambda other: other}, "order_key of job job asks for `other`"),
        ({"unique": True, "debounce": 60, "expires": 30}, "expire before it is due"),
    ],
)
def test_a_definition_is_refused_at_import(options, cause):
    with pytest.raises(UsageError, match=cause):
        Queuety().job(lambda number: None, name="job", **options)


def test_a_step_takes_none_of_them():
    with pytest.raises(UsageError, match="the workflow decides when step step starts"):
        Queuety().step(lambda state: None, name="step", order_key="k")


def test_one_bad_key_among_many_stores_nothing(app, sql):
    job = app.job(lambda key: None, name="job", order_key=lambda key: key)
    with pytest.raises(UsageError, match="order_key must be a non-empty string"):
        app.dispatch_many(job, [{"key": "a"}, {"key": ""}])
    assert sql.count() == 0


def test_a_job_computes_its_keys_from_its_arguments_and_a_dispatch_beats_it():
    app = Queuety()

    @app.job(order_key=lambda customer: customer, expires=timedelta(minutes=1))
    def apply(customer: UUID | int | None = 7) -> None: ...

    @app.job(unique=lambda product: product, debounce=5)
    class Reindex:
        def __init__(self, product: int, name: str) -> None:
            self.product, self.name = product, name

        def handle(self) -> None: ...

    with testing.capture(app) as captured:
        for customer in (UUID(int=1), None):
            apply.dispatch(customer)
        apply.dispatch()
        apply.options(order_key="other", expires=SOON).dispatch()
        for name in ("old", "new"):
            app.dispatch(Reindex(1, name))
        app.dispatch(Reindex(1, "at once"), unique=False)

    assert [(each.order_key, each.expires) for each in captured.of(apply)] == [
        (str(UUID(int=1)), 60),
        (None, 60),
        ("7", 60),
        ("other", SOON),
    ]
    assert [(each.payload["name"], each.delay) for each in captured.of(Reindex)] == [
        ("new", 5),
        ("at once", 0),
    ]


def test_a_unique_key_counts_within_its_handler_until_the_job_ends(app, note, flush, ran):
    first = note.options(unique="k").dispatch("first")
    assert note.options(unique=" k ").dispatch("second") == first
    assert len({first, app.dispatch("other", unique="k"), note.options(unique="K").dispatch("upper")}) == 3
    flush()
    assert note.options(unique="k").dispatch("third") != first
    assert ran == ["first", "upper"]


def test_a_scheduled_job_keeps_its_options(sql):
    app = Queuety()
    app.schedule(app.job(lambda: None, name="job", order_key="k", expires=60, unique="u"), every=3600)
    sql.rows(f"CREATE DATABASE {sql.name}_box")
    with testing.sandbox(app, f"{sql.url}_box") as box:
        first = box.run_schedule("job")
        assert box.run_schedule("job") == first
        assert app.jobs.get(first).order_key == "k"
        box.pass_time(61)
        assert box.flush() == 0
        assert [job.status for job in box.jobs()] == ["cancelled"]


def test_tables_of_version_1_name_the_migration(empty_schema, monkeypatch):
    monkeypatch.setattr(migrations, "VERSION", 1)
    migrations.migrate(empty_schema.database, take_over=False)
    app = Queuety(database_url=empty_schema.url)
    with empty_schema.connect() as connection:
        for options in (
            {},
            {"unique": "k"},
            {"expires": 5},
            {"order_key": "k"},
            {"unique": "k", "debounce": 1},
        ):
            for given in (None, connection):
                with pytest.raises(SchemaError, match="queuety migrate"):
                    app.dispatch("job", connection=given, **options)
                connection.rollback()
    assert empty_schema.count() == 0
    app._database.close()
