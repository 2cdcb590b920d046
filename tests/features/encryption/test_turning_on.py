"""A unique job is not doubled by the release that encrypts it, nor by going back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from queuety import testing
from tests.features.encryption.conftest import KEY, NEW, SECRET, everything_in
from tests.harness.schedules import start_ticking


@pytest.fixture
def release(make_app, ran):
    def release(*keys, encrypted=False, **options):
        app = make_app(encryption_keys=list(keys))
        app.job(lambda card: ran.append(card), name="pay", encrypted=encrypted, **{"unique": True} | options)
        return app

    return release


@pytest.fixture
def statements(sql):
    """Returns those that some work sends."""

    def sent_by(work):
        sql.rows("TRUNCATE mysql.general_log")
        sql.rows("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1")
        try:
            work()
        finally:
            sql.rows("SET GLOBAL general_log = 0")
        return sql.column("SELECT CONVERT(argument USING utf8mb4) FROM mysql.general_log")

    return sent_by


def pay(app, card=SECRET, **options):
    return app.dispatch("pay", {"card": card}, **options)


def test_an_encrypted_dispatch_meets_a_job_from_before_there_were_keys(release, sql, caller):
    transaction = caller()
    transaction.cursor().execute("SELECT COUNT(*) FROM queuety_unique_keys")  # its snapshot is now old
    first, new = pay(release()), release(KEY, encrypted=True)
    assert pay(new) == pay(new, connection=transaction) == first
    transaction.commit()
    new.dispatch_many("pay", [{"card": SECRET}, {"card": "another"}])
    assert sql.count() == 2
    new.worker().flush()
    assert sql.job(pay(new))["is_encrypted"]


def test_a_plain_dispatch_meets_an_encrypted_job(release, caller):
    old, transaction = release(NEW, KEY), caller()
    transaction.cursor().execute("SELECT COUNT(*) FROM queuety_unique_keys")
    first = pay(release(KEY, encrypted=True))
    assert pay(old) == pay(old, connection=transaction) == first
    assert pay(old, "another") != first


def test_both_releases_at_once_make_one_job(release, sql):
    apps = [release(KEY), release(KEY, encrypted=True)] * 2
    with ThreadPoolExecutor(len(apps)) as pool:
        ids = list(pool.map(lambda app: [pay(app, card) for card in range(30)], apps))
    assert (ids, sql.count()) == ([ids[0]] * len(apps), 30)


def test_the_last_debounced_dispatch_wins_whichever_release_made_it(release, sql, ran):
    options = {"unique": "k", "debounce": 60}
    new = release(KEY, encrypted=True, **options)
    apps = release(**options), new, release(KEY, **options), new
    assert len({pay(app, card) for app, card in zip(apps, ("a", "b", "c", SECRET), strict=True)}) == 1
    assert SECRET not in everything_in(sql)
    new.jobs.retry(1)
    new.worker().flush()
    assert ran == [SECRET]


def test_schedules_meet_the_plain_job_too(release, sql):
    first, new = pay(release()), release(KEY, encrypted=True)
    new.schedule("pay", {"card": SECRET}, every=3600, name="in code")
    new.schedules.set("stored", "pay", {"card": SECRET}, every=3600)
    assert new.schedules.run("in code") == new.schedules.run("stored") == first
    start_ticking(new)
    for table in "timetable", "stored_schedules":
        sql.rows(f"UPDATE queuety_{table} SET next_at = '2020-01-01'")
    new.worker().flush("another")
    assert [each.last_at is not None for each in new.schedules.list()] == [True, True]
    assert sql.count() == 1


def test_a_capture_agrees(release):
    with testing.capture(app := release()):
        assert pay(app) == pay(app, encrypted=True) != pay(app, "b", encrypted=True) == pay(app, "b")


def test_the_server_is_never_told_the_plain_key(release, sql, statements):
    new = release(KEY, encrypted=True)
    seen = repr(statements(lambda: (pay(new), pay(new)))) + everything_in(sql)
    plain_key = sql.job(pay(release()))["payload_hash"]
    assert plain_key[:4] in seen
    assert plain_key[:12] not in seen


def test_keys_cost_a_plain_job_no_statement(release, statements):
    def count(app, card):
        pay(app, "connects")
        return sum("queuety_" in each for each in statements(lambda: pay(app, card)))

    assert count(release(), "a") == count(release(KEY, NEW), "b") > 0


@pytest.mark.parametrize("later_keys", [(), (NEW,)])
def test_a_debounced_job_that_is_plain_again_needs_no_key_to_be_found(release, later_keys):
    options = {"unique": "k", "debounce": 60}
    apps = release(KEY, encrypted=True, **options), release(KEY, **options), release(*later_keys, **options)
    assert len(set(map(pay, apps))) == 1
