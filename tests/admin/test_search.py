import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from queuety import UsageError
from queuety.admin import search
from queuety.admin.search import JobFilter
from queuety.jobs.sql import search as job_search
from queuety.operations import Operations
from tests.harness.bulk import changed, counted

START = datetime(2026, 1, 1, tzinfo=UTC)
STATUSES = ("pending", "processing", "completed", "buried", "cancelled")


@pytest.fixture
def finder(app):
    return Operations(app).search


def every_page(finder, only, limit=7):
    ids, before = [], None
    while True:
        page = finder.page(only, limit, before)
        ids += (found.job.id for found in page.found)
        if not (before := page.before):
            return ids


def fill(sql, count, **columns):
    """Each column is SQL, in which `n` counts from 0."""
    digits = "(" + " UNION ALL ".join(f"SELECT {n} d" for n in range(10)) + ")"
    places = range(len(str(count - 1)))
    number = " + ".join(f"{10**place} * t{place}.d" for place in places)
    columns = {"handler": "'task'", "payload": "'{}'"} | columns
    sql.rows(
        f"INSERT INTO queuety_jobs ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM"
        f" (SELECT {number} n FROM {', '.join(f'{digits} t{place}' for place in places)}) numbers"
        f" WHERE n < {count} ORDER BY n"
    )


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_filters_finds_what_a_plain_model_does(app, sql, finder, monkeypatch, seed):
    monkeypatch.setattr(search, "MOST_LOOKED_AT", 40)  # so that many searches give up and go on
    chance, jobs = random.Random(seed), {}
    for n in range(150):
        job = {
            "queue": chance.choice("aab"),
            "handler": chance.choice(["x", "x", "y"]),
            "status": chance.choice(STATUSES),
            "tag": chance.choice(["red", "blue"]),
            "text": chance.choice(["kettle", "kettle", "teapot"]),
            "at": START + timedelta(minutes=n),
        }
        job_id = sql.insert(
            queue=job["queue"],
            handler=job["handler"],
            status={"cancelled": "failed"}.get(job["status"], job["status"]),
            completed_at=START if job["status"] in ("completed", "cancelled") or n % 25 == 0 else None,
            priority=chance.choice([0, 0, 1, 3, 9, -1, -2]),
            payload=json.dumps({"item": job["text"]}),
            created_at=job["at"],
        )
        sql.insert("job_tags", tag=job["tag"], job_id=job_id)
        jobs[job_id] = job
    for _ in range(60):
        like = chance.choice(list(jobs.values()))
        names = chance.sample(["queue", "handler", "status", "tag", "text"], chance.randint(0, 3))
        given = {name: like[name] for name in names}
        since = chance.choice([None, None, like["at"] - timedelta(minutes=30)])
        until = chance.choice([None, None, like["at"]])
        ids = chance.choice([(), (), (), tuple(chance.sample(range(1, 200), 40))])
        expected = [
            job_id
            for job_id, job in reversed(jobs.items())
            if given.items() <= job.items()
            and (since or START) <= job["at"] <= (until or job["at"])
            and job_id in (ids or jobs)
        ]
        only = JobFilter(ids, since=since, until=until, **given)
        assert every_page(finder, only) == expected, only
        assert counted(app, "delete", only)[0] == sum(
            jobs[each]["status"] != "processing" for each in expected
        )
        if not (ids or since or until or "text" in given):
            assert [job.id for job in app.jobs.list(limit=150, **given)] == expected, given


@pytest.mark.parametrize(
    "only",
    [
        JobFilter(status="buried"),
        JobFilter(status="completed"),
        JobFilter(queue="old"),
        JobFilter(handler="rare"),
        JobFilter(queue="default", status="completed"),
        JobFilter(until=START),
    ],
    ids=repr,
)
def test_old_jobs_are_found_behind_a_backlog_without_reading_it(app, sql, finder, only):
    old = {"handler": "rare", "created_at": START}
    sql.insert(status="buried", queue="old", **old)
    sql.insert(status="completed", completed_at=START, **old)
    fill(sql, 3000)

    def reads():
        rows = app._database.run(lambda db: db.rows("SHOW SESSION STATUS LIKE 'Handler_read%'"))
        return sum(int(value) for _, value in rows)

    before = reads()
    page = finder.page(only, 50)
    assert reads() - before < 500
    assert {found.job.handler for found in page.found} == {"rare"}
    assert page.before is None


def test_of_two_filters_with_many_jobs_each_the_sparser_is_followed(sql, finder, monkeypatch):
    monkeypatch.setattr(search, "MOST_LOOKED_AT", 100)
    monkeypatch.setattr(job_search, "_PROBED", 10)
    fill(sql, 500, status="IF(n < 20, 'buried', 'pending')")
    sql.rows("INSERT INTO queuety_job_tags SELECT 'all', id FROM queuety_jobs")
    assert len(finder.page(JobFilter(tag="all", status="buried"), 50).found) == 20


def test_a_search_that_no_index_serves_says_how_far_it_looked_and_goes_on_from_there(
    sql, finder, monkeypatch
):
    monkeypatch.setattr(search, "MOST_LOOKED_AT", 100)
    wanted = sql.insert(handler="task", payload='{"item": "kettle"}')
    fill(sql, 150, created_at="'2026-01-01'")
    page = finder.page(only := JobFilter(text="kettle"), 50)
    assert (page.found, page.gave_up, page.looked_back_to) == ([], True, START)
    assert sql.count("id >= %s", page.before) == 100
    further = finder.page(only, 50, page.before)
    assert ([found.job.id for found in further.found], further.before) == ([wanted], None)


@pytest.mark.parametrize(
    "typed",
    ["Zürich", "ZüRICH", "a/b", "100%", 'say "hi"', '"count": 7', "a, b", "back\\slash", "🙂", "x_y!"],
)
def test_text_is_found_as_people_type_it(app, sql, finder, typed):
    payload = {
        "count": 7,
        "texts": ["Zürich", "a/b", "100%", 'say "hi"', "a, b", "back\\slash", "🙂", "x_y!"],
    }
    by_python = app.dispatch("task", payload)
    by_php = sql.insert(
        handler="task", payload=json.dumps(payload, separators=(",", ":")).replace("/", r"\/")
    )
    app.dispatch("task", {"count": 8, "texts": ["Zurich", "100 of", "xzy!", "😀"]})
    assert every_page(finder, JobFilter(text=typed)) == [by_php, by_python]


def test_a_search_stops_among_large_payloads_when_its_time_is_up_and_misses_none(app, finder, monkeypatch):
    monkeypatch.setattr(search, "_MOST_SECONDS", 0)
    ids = [app.dispatch("task", {"text": "x" * 20_000 + word}) for word in ("kettle", "teapot", "kettle")]
    page = finder.page(only := JobFilter(text="kettle"), 50)
    assert (len(page.found), page.before, page.gave_up) == (1, ids[2], True)
    assert every_page(finder, only) == [ids[2], ids[0]]


def test_a_count_and_its_action_go_by_one_moment(sql, finder):
    old = {"handler": "task", "status": "buried", "created_at": START - timedelta(hours=2)}
    in_time = sql.insert(failed_at=START, **old)
    sql.insert(failed_at=START + timedelta(seconds=1), **old)
    sql.insert(**old | {"created_at": START - timedelta(minutes=59)})
    assert every_page(finder, JobFilter(until=timedelta(hours=1), as_of=START)) == [in_time]


def test_a_search_does_not_tell_what_a_masked_value_is(app, finder):
    app.dispatch("task", {"password": "hunter2", "login": {"api_key": {"value": "hunter2"}}})
    shown = app.dispatch("task", {"password": "other", "name": "hunter2"})
    assert every_page(finder, JobFilter(text="hunter")) == [shown]
    assert counted(app, "delete", JobFilter(text="hunter"))[0] == 1


def test_an_action_goes_in_steps_and_spares_what_was_dispatched_after_the_count(app, sql):
    fill(sql, 2100, status="'buried'")
    jobs, change = counted(app, "delete", JobFilter(status="buried"))
    newer = sql.insert(handler="task", status="buried")
    assert (jobs, change()) == (2100, [1000, 1000, 100])
    assert sql.column("SELECT id FROM queuety_jobs") == [newer]


def test_a_retry_of_all_that_match_takes_only_the_buried_unless_others_are_asked_for(app, sql):
    buried = sql.insert(handler="task", status="buried")
    delayed, cancelled = app.dispatch("task", delay=600), app.dispatch("task")
    parked = app.dispatch("task", after=delayed)
    app.jobs.cancel(cancelled)
    assert changed(app, "retry", JobFilter(handler="task")) == 1
    assert [app.jobs.get(each).status for each in (buried, cancelled)] == ["pending", "cancelled"]
    assert sql.due_in(delayed) > 500
    jobs, change = counted(app, "retry", JobFilter(ids=(delayed, cancelled, parked)))
    assert (jobs, change()) == (3, [2])
    assert sql.due_in(delayed) <= 0


def test_an_action_leaves_running_jobs_and_those_of_php_alone(app, sql):
    sql.insert(handler="task", status="processing")
    sql.insert(handler="task", workflow_id=3)
    assert counted(app, "delete", JobFilter(handler="task"))[0] == 0
    assert counted(app, "delete", JobFilter(status="processing"))[0] == 0


@pytest.mark.parametrize(
    ("only", "cause"),
    [
        (JobFilter(text="x" * 201), "past the limit of 200"),
        (JobFilter(ids=tuple(range(1, 502))), "past the limit of 500"),
        (JobFilter(error="nonsense"), "names no group of errors"),
        (JobFilter(since=timedelta(hours=1), until=timedelta(hours=2)), "swap them"),
    ],
)
def test_a_bad_filter_is_refused(finder, only, cause):
    with pytest.raises(UsageError, match=cause):
        finder.page(only, 50)


def test_a_brief_overview_stops_counting_thousands_of_groups_sooner_and_says_so(app, sql):
    fill(sql, 6000, concurrency_group="n", available_at="'2026-01-01'")
    ((whole,), (brief,)) = app.queues.overview().queues, app.queues.overview(brief=True).queues
    assert (whole.ready, whole.capped) == (6000, False)
    assert (4000 <= brief.ready < 6000, brief.capped) == (True, True)


@pytest.mark.parametrize("moment", ["_best_ranges", "_extents", "_matches"])
@pytest.mark.parametrize(
    "found",
    [
        lambda app, finder: len(app.jobs.list(queue="default")),
        lambda app, finder: len(app.jobs.list(status="pending", tag="t")),
        lambda app, finder: len(finder.page(JobFilter(queue="default"), 5).found),
        lambda app, finder: app.jobs.bulk("cancel", queue="default").apply(),
    ],
    ids=["list", "list by status", "page", "cancel"],
)
def test_a_search_does_not_miss_a_job_that_is_claimed_meanwhile(app, sql, finder, monkeypatch, moment, found):
    app.dispatch("task", tags="t")
    step = getattr(job_search.JobScanner, moment)

    def then_claim(*args):
        answer = step(*args)
        sql.rows("UPDATE queuety_jobs SET status = 'processing', attempts = 1")
        return answer

    monkeypatch.setattr(job_search.JobScanner, moment, then_claim)
    assert found(app, finder) == 1


def test_a_bulk_action_spares_a_job_that_comes_to_match_after_its_count(app, sql):
    older = sql.insert(handler="task")
    sql.insert(handler="task", status="buried")
    action = app.jobs.bulk("delete", status="buried")
    sql.rows("UPDATE queuety_jobs SET status = 'buried'")
    assert (action.count, action.apply()) == (1, 1)
    assert sql.column("SELECT id FROM queuety_jobs") == [older]
