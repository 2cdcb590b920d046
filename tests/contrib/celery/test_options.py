"""What a task gains by naming it, and what the app's tools show of it."""

import json
import pickle
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from celery import Celery, chord
from celery.schedules import crontab, schedule
from cryptography.fernet import Fernet

from queuety import SettingsError, UsageError, loading, testing
from queuety.contrib.celery import beat
from queuety.contrib.celery.configuration import Configuration, misspelt
from queuety.contrib.celery.host import Host
from queuety.jobs.payloads.masking import MASK
from queuety.middleware import RateLimited
from queuety.web.server import standalone


def test_options_come_from_the_task_a_pattern_and_its_name(make_celery, app, work):
    celery = make_celery(
        queuety_tasks={"sync*": {"concurrency_limit": 2}, "sync.slow": {"concurrency_limit": 1}}
    )
    options = {"concurrency_limit": 9, "concurrency_group": lambda tenant, kind: f"{kind}:{tenant}"}
    for name in "sync.fast", "sync.slow":
        celery.task(name=name, queuety=options)(lambda tenant, kind="api": None).delay(7)
    celery.send_task("sync.elsewhere")
    found = [(job.concurrency_group, job.concurrency_limit) for job in reversed(app.jobs.list())]
    assert (found[:2], found[2][1]) == ([("api:7", 2), ("api:7", 1)], 2)
    assert work(celery) == 2


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"queuety_tasks": {"add": {"concurency_limit": 1}}}, UsageError, "did you mean concurrency_limit"),
        ({"queuety_tasks": {"add": {"timeout": 1}}}, UsageError, "Celery's own time_limit"),
        ({"queuety_tasks": {"add": {"atomic": True}}}, UsageError, "the app has no transaction"),
        ({"queuety_priorities": "up"}, SettingsError, "queuety_priorities is not valid"),
        ({"queuety_app": "no.such:app"}, SettingsError, "queuety_app cannot be imported"),
        ({"broker_transport": "memory"}, SettingsError, "publishes to another broker"),
        ({"result_backend": "rpc://"}, SettingsError, "rpc:// needs a broker"),
    ],
)
def test_a_mistake_is_refused_when_the_app_is_loaded(make_celery, settings, error, words):
    with pytest.raises(error, match=words):
        loading.as_queuety(make_celery(**settings))


def test_a_rate_limit_spaces_the_starts(celery, work, pass_time):
    limited = celery.task(rate_limit="2/h", queuety={"middleware": lambda n: [RateLimited(9, 1, f"n{n}")]})
    task = limited(lambda n: n)
    results = [task.delay(n) for n in range(3)]
    assert work(celery) == 1
    pass_time(29 * 60)
    assert work(celery) == 0
    pass_time(2 * 60)
    assert (work(celery), sum(each.ready() for each in results)) == (1, 2)


@pytest.mark.parametrize(("options", "runs"), [({"unique": True}, 0), ({"unique": True, "debounce": 5}, 1)])
def test_of_duplicates_one_runs_and_the_other_is_revoked(make_celery, work, pass_time, app, options, runs):
    celery = make_celery(queuety_tasks={"add": options})
    results, other = [celery.add.delay(1), celery.add.delay(x=1, y=0)], celery.add.delay(2)
    assert len(app.jobs.list(tag=results[runs].id)) == 1
    pass_time(6)
    work(celery)
    assert (results.pop(runs).get(timeout=0), other.get(timeout=0)) == (1, 2)
    assert (results[0].state, len(celery.ran)) == ("REVOKED", 2)


def test_a_task_keeps_its_order_key_through_its_retries(celery, work, pass_time):
    @celery.task(bind=True, queuety={"order_key": lambda account: account})
    def post(self, account, n):
        if n == 0 and not self.request.retries:
            raise self.retry(countdown=60)
        celery.ran.append(n)

    for n in range(3):
        post.delay(7, n)
    work(celery)
    pass_time(60)
    work(celery)
    assert celery.ran == [0, 1, 2]


def test_nothing_of_an_encrypted_task_is_stored_in_clear(make_celery, make_app, work, sql):
    celery = make_celery(
        make_app(encryption_keys=[Fernet.generate_key()]), queuety_tasks={"add": {"encrypted": True}}
    )
    result = chord([celery.add.s(123456), celery.add.s(123456)], celery.total.s())()
    work(celery)
    tables = {"jobs": "payload", "stored_values": "value", "gathered_parts": "value"}
    stored = [
        each for name, column in tables.items() for each in sql.column(f"SELECT {column} FROM queuety_{name}")
    ]
    assert (result.get(timeout=0), len(stored)) == (246912, 9)
    assert all(each.startswith('["encrypted"') for each in stored)


def test_a_renamed_task_runs_the_messages_of_its_old_name(celery, work):
    result = celery.send_task("old", [1])
    celery.task(name="new", queuety={"aliases": ["old"]})(lambda n: n + 1)
    work(celery)
    assert result.get(timeout=0) == 2


def test_one_worker_serves_tasks_and_jobs_and_queuety_dispatches_tasks_too(celery, app, work):
    @app.job(queue="celery")
    def job(batch_id):
        celery.total.delay([1])

    loading.as_queuety(celery)
    batch = app.batch("sums", on_success=job)
    batch.add(celery.add, {"x": 1, "y": 2})
    batch.dispatch()
    with pytest.raises(UsageError, match="z"):
        app.dispatch(celery.add, {"x": 1, "z": 2})
    work(celery)
    assert celery.ran == [("add", 1, 2), ("total", [1])]


class Card:
    def __repr__(self):
        return "<Card 4111>"


def test_tools_find_a_task_by_its_uuid_and_show_its_arguments_masked(make_celery, app, site, monkeypatch):
    celery = make_celery(task_serializer="pickle", accept_content=["pickle"])
    login = celery.task(name="login")(lambda user, password, **more: None)
    result = login.delay("ada", "hunter2", at=datetime(2030, 1, 1), more={"token": "hunter2"})
    hidden = login.apply_async(["ada", "hunter2"], argsrepr="(hidden)"), login.delay(Card(), "hunter2")
    monkeypatch.setattr(pickle, "load", pytest.fail)
    (job,) = app.jobs.list(tag=result.id)
    assert job.payload == {
        "user": "ada",
        "password": MASK,
        "at": "datetime.datetime(2030, 1, 1, 0, 0)",
        "more": {"token": MASK},
    }
    client = standalone(app, "127.0.0.1").test_client()
    assert f"/jobs/{job.id}" in client.get(f"/jobs?id={result.id}").text
    assert f"/jobs/{job.id}" not in client.get("/jobs?text=hunter2").text
    for each in result, *hidden:
        page = client.get(f"/jobs/{each.id}", follow_redirects=True).text
        shown = page + client.get("/jobs").text + site.run("inspect", each.id, app=None).stdout
        assert "login" in page
        assert "hunter2" not in shown
    assert json.loads(site.run("inspect", result.id, "--format=json", app=None).stdout)["id"] == job.id


def test_the_testing_helpers_take_a_celery_app(celery, sql):
    with testing.capture(celery) as captured:
        chord([celery.add.s(1, 2)], celery.total.s())()
    captured.assert_dispatched(celery.add, x=1, y=2)
    assert sql.count() == 0


def test_the_workers_run_beat_schedule_if_they_are_asked_to(make_celery, work, app, sql):
    entry = {"task": "add", "schedule": crontab(0, 3), "args": [1], "options": {"expires": 60}}
    celery = make_celery(
        queuety_beat=True, beat_schedule={"nightly": entry, "often": entry | {"schedule": 300}}
    )
    work(celery)
    sql.rows("UPDATE queuety_timetable SET next_at = next_at - INTERVAL 1 DAY")
    work(celery)
    assert celery.ran == [("add", 1, 0)] * 2
    assert len(set(sql.column("SELECT tag FROM queuety_job_tags"))) == 2
    app.schedules.pause("nightly")
    sql.rows("UPDATE queuety_timetable SET next_at = next_at - INTERVAL 2 DAY WHERE name = 'nightly'")
    app.schedules.resume("nightly")
    work(celery)
    assert (len(celery.ran), app.schedules.get("nightly").next_at.hour) == (2, 3)


@pytest.mark.parametrize(
    ("times", "after", "expected"),
    [
        (crontab(0, 9, day_of_month=13, day_of_week="fri"), "2030-01-01", "2030-09-13 07:00"),
        (crontab(0, 9), "2030-03-30 08:00", "2030-03-31 07:00"),
        (crontab(0, 9), "2030-10-26 07:00", "2030-10-27 08:00"),
        (crontab("*/15"), "2030-01-01 00:15:00.2", "2030-01-01 00:30"),
    ],
)
def test_a_crontab_is_due_when_celery_says(make_celery, times, after, expected):
    host = Host.of(make_celery(timezone="Europe/Berlin"))
    found = beat.schedule(host, "entry", {"task": "add", "schedule": times})
    after, expected = (datetime.fromisoformat(each).replace(tzinfo=UTC) for each in (after, expected))
    assert found.next_after(after) == expected


def test_a_schedule_that_decides_by_itself_is_left_to_celery_beat(celery):
    class Moody(schedule):
        def is_due(self, last_run_at):
            return False, 1

    with pytest.raises(UsageError, match="only `celery beat`"):
        beat.schedule(Host.of(celery), "entry", {"task": "add", "schedule": Moody(1)})


def test_a_relative_interval_runs(make_celery, work, sql):
    entry = {"task": "add", "schedule": 7200, "relative": True, "args": [1]}
    work(celery := make_celery(queuety_beat=True, beat_schedule={"often": entry}))
    sql.rows("UPDATE queuety_timetable SET next_at = next_at - INTERVAL 1 DAY")
    work(celery)
    assert celery.ran == [("add", 1, 0)]


@pytest.mark.parametrize("name", ["QUEUETY_BEAT", "CELERY_QUEUETY_BEAT"])
def test_our_settings_are_found_among_celerys_old_names(name):
    celery = Celery(set_as_current=False)
    celery.config_from_object(SimpleNamespace(BROKER_URL="queuety://", **{name: True, f"{name}S": 1}))
    assert Configuration.of(celery.conf).beat
    assert list(misspelt(celery.conf)) == [(f"{name}S", "queuety_beat")]


@pytest.mark.parametrize("expires", ["3600", 1e30, -1])
def test_numbers_may_be_text_or_huge(make_celery, work, expires):
    celery = make_celery(result_expires=expires, worker_pool="gevent", worker_concurrency="5000")
    result = chord([celery.add.s(1).set(priority="5", time_limit="30")], celery.total.s())()
    work(celery)
    assert result.get(timeout=0) == 1


def test_a_queues_place_does_not_beat_a_priority(make_celery):
    celery = make_celery(broker_transport_options={"queue_order_strategy": "priority"})
    assert loading.as_queuety(celery)._registry.adapter.pool_defaults().in_turn


def test_each_of_two_apps_publishes_by_its_own_settings(make_celery, app):
    first, _current = make_celery(queuety_tasks={"*": {"concurrency_limit": 1}}), make_celery()
    first.add.delay(1)
    first.send_task("elsewhere")
    assert [job.concurrency_limit for job in app.jobs.list()] == [1, 1]


def test_one_queuety_app_serves_one_celery_app(make_celery):
    loading.as_queuety(make_celery())
    with pytest.raises(SettingsError, match="two Celery apps"):
        loading.as_queuety(make_celery())


@pytest.mark.parametrize("options", [{"unique": True}, {"unique": True, "debounce": 5}])
def test_a_duplicate_with_the_same_id_revokes_nothing(make_celery, work, options):
    celery = make_celery(queuety_tasks={"add": options})
    for _ in range(2):
        result = celery.add.apply_async([1], task_id="same", countdown=None if len(options) > 1 else 60)
    work(celery)
    assert result.state == "PENDING"


def test_hidden_arguments_stay_hidden_through_a_retry(celery, work, app):
    task = celery.task(bind=True)(lambda self, card, code: self.retry(countdown=60))
    task.apply_async(["4111"], {"code": "4111"}, argsrepr="('card',)", kwargsrepr="{}")
    work(celery)
    assert app.jobs.list()[0].payload == {"card": "card"}


def test_text_is_masked_where_its_name_is_not_known(celery, app):
    celery.send_task("elsewhere", [7, "hunter2"], {"user": "ann"})
    assert app.jobs.list()[0].payload == {"args": [7, MASK], "user": "ann"}


@pytest.mark.parametrize("how", ["starmap", "map", "chunks"])
def test_so_are_the_arguments_that_a_map_passes_on_also_in_celerys_log(celery, work, app, how, caplog):
    @celery.task(name="log_in")
    def log_in(password, user="grace"):
        raise PermissionError(f"{user} and {password}")

    caplog.set_level("INFO", "celery")
    getattr(log_in, how)(
        ["horse" if how == "map" else ("horse", "grace"), 5], *[5] * (how == "chunks")
    ).delay()
    work(celery)
    (job,) = app.jobs.list(status="buried")
    assert (job.payload["it"], job.error) == (MASK, f"grace and {MASK}")
    assert ("raised unexpected" in caplog.text, "horse" in caplog.text) == (True, False)
    assert "horse" not in str([getattr(each, "data", "") for each in caplog.records])


def test_a_chords_body_is_encrypted_if_any_member_is(make_celery, make_app, work, sql):
    celery = make_celery(make_app(encryption_keys=[Fernet.generate_key()]))
    secret = celery.task(name="secret", queuety={"encrypted": True})(lambda: 1234567)
    result = chord([secret.s(), celery.add.s(1)], celery.total.s())()
    work(celery)
    assert (result.get(timeout=0), sql.count("handler = 'total' AND is_encrypted")) == (1234568, 1)
