import threading

import pytest
from celery import chord
from sqlalchemy import create_engine, text
from sqlalchemy.orm import scoped_session, sessionmaker

from queuety import UsageError, current_job


@pytest.fixture
def session(sql):
    sql.rows("CREATE TABLE ledger (cents INT)")
    engine = create_engine(sql.url.replace("mysql://", "mysql+pymysql://"))
    yield (scoped := scoped_session(sessionmaker(engine)))
    scoped.remove()
    engine.dispose()
    sql.rows("DROP TABLE ledger")


@pytest.fixture
def host(make_app, session):
    return make_app(connection=lambda: session, transaction=session.session_factory.begin)


@pytest.fixture
def celery(make_celery, host):
    return make_celery(host)


def test_a_message_and_a_revocation_commit_with_the_apps_transaction(celery, session, work, sql):
    kept = celery.add.delay(1)
    with session.begin():
        chord([celery.add.s(2)], celery.total.s())()
        kept.revoke()
        session.rollback()
    with session.begin():
        celery.add.delay(3)
        celery.add.delay(4).revoke()
        assert sql.count() == 1
    work(celery)
    assert (kept.get(timeout=0), celery.ran) == (1, [("add", 1, 0), ("add", 3, 0)])


@pytest.mark.parametrize("backend", ["queuety.contrib.celery:Backend", "cache+memory://"])
def test_waiting_for_a_task_that_is_not_committed_raises_at_once(make_celery, host, session, work, backend):
    celery = make_celery(host, result_backend=backend)
    earlier = celery.add.delay(1)
    work(celery)
    with session.begin():
        for result in celery.add.delay(1), (celery.add.s(1) | celery.add.s())():
            with pytest.raises(UsageError, match="transaction that is still open"):
                result.get()
        assert earlier.get(timeout=0) == 1


def test_a_setting_or_a_lock_of_celery_onces_keeps_a_message_out_of_it(make_celery, host, session, sql):
    apart, joined = make_celery(host, queuety_join_transactions=False), make_celery(host)
    with session.begin():
        joined.task(name="locks", once_backend=object())(lambda: None).delay()
        apart.set_current()
        apart.add.delay(1)
        assert sql.count() == 2


def test_a_retry_and_a_replacement_survive_the_rollback_that_they_cause(celery, session, work):
    @celery.task(bind=True)
    def steer(self):
        with session.begin():
            celery.add.delay(-1)
            raise self.replace(celery.add.s(5)) if self.request.retries else self.retry(countdown=0)

    result = steer.delay()
    work(celery)
    assert (result.get(timeout=0), celery.ran) == (5, [("add", 5, 0)])


def test_an_atomic_task_commits_its_writes_and_messages_only_if_it_does_not_fail(celery, work, sql):
    @celery.task(bind=True, queuety={"atomic": True})
    def credit(self, cents):
        current_job().connection.execute(text(f"INSERT INTO ledger VALUES ({cents})"))
        celery.add.delay(cents)
        if cents == 1 and not self.request.retries:
            raise self.retry(countdown=0)
        if cents == 2:
            raise ValueError
        if cents == 3:
            raise self.replace(celery.add.s(30))
        return cents

    results = [(credit.s(cents) | celery.total.si([cents]))() for cents in (1, 2, 3)]
    work(celery)
    assert [celery.AsyncResult(each.id).state for each in results] == ["SUCCESS", "FAILURE", "SUCCESS"]
    assert sql.column("SELECT cents FROM ledger ORDER BY 1") == [1, 3]
    assert sorted(x for name, x, *_ in celery.ran if name == "add") == [1, 3, 30]


def test_a_unique_next_step_waits_for_a_transaction_that_holds_its_key(make_celery, host, session, work):
    celery = make_celery(host, queuety_tasks={"total": {"unique": True}})
    result = (celery.add.s([1], []) | celery.total.s())()
    other = celery.add.delay(5)

    def work_apart():
        (thread := threading.Thread(target=work, args=[celery])).start()
        thread.join()

    with session.begin():
        celery.total.delay([1])
        work_apart()
        work_apart()
        assert (result.parent.state, other.state) == ("PENDING", "SUCCESS")
        session.rollback()
    work(celery)
    assert (result.get(timeout=0), celery.ran[2:]) == (1, [("total", [1])])


def test_an_atomic_task_whose_next_step_cannot_be_sent_fails_its_chain(celery, work):
    first = celery.task(name="first", queuety={"atomic": True})(lambda: 1)
    result = (first.s() | celery.add.s().set(exchange="none", routing_key="none"))()
    work(celery)
    assert result.state == "FAILURE"


def test_an_atomic_task_cannot_add_to_its_chord(celery, work):
    adder = celery.task(bind=True, queuety={"atomic": True})(lambda self: self.add_to_chord(celery.add.s(1)))
    result = chord([adder.s()], celery.total.s())()
    work(celery)
    with pytest.raises(UsageError, match="an atomic task cannot add to its chord"):
        result.get(timeout=0)
    assert celery.ran == []
