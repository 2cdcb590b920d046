import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError

from queuety.db.paging import sweep_all
from queuety.features.effects.sql import gatherings, values


def test_chains_groups_and_chords_nest(celery, work):
    add, total = celery.add, celery.total
    inner = chord([add.s(1), add.s(2)], total.s())
    result = chain(add.s(1), group(add.s(10), add.s(20) | add.s(100), inner), total.s(), add.s(1000))()
    plain = group(add.s(n) for n in range(3))()
    work(celery)
    assert (result.get(timeout=0), plain.get(timeout=0)) == (1137, [0, 1, 2])
    plain.save()
    assert celery.GroupResult.restore(plain.id).get(timeout=0) == [0, 1, 2]


def test_a_chord_has_its_results_in_order_even_if_they_are_ignored_or_have_expired(celery, work, sql):
    members = [celery.add.s(n).set(ignore_result=n % 2, priority=9 - n) for n in range(10)]
    result = chord(members, celery.total.s())()
    work(celery)
    assert (result.get(timeout=0), celery.ran[-1]) == (45, ("total", list(range(10))))
    assert sql.count("handler = 'celery.chord_join'") == 1


def test_a_task_replaces_itself_or_adds_to_its_chord(celery, work):
    @celery.task(bind=True)
    def fan_out(self, n):
        raise self.replace(chord([celery.add.s(each) for each in range(n)], celery.total.s()))

    @celery.task(bind=True)
    def more(self):
        self.add_to_chord(celery.add.s(100))
        return 1000

    result = chord([fan_out.s(4), more.s()], celery.total.s())()
    work(celery)
    assert result.get(timeout=0) == 1106


def test_a_failure_reaches_every_task_that_waits_and_each_errback_once(celery, work):
    add, total = celery.add, celery.total
    fanned = (celery.fail.s().set(ignore_result=True) | group(add.s(), add.s()))()
    nested = chord([add.s(1), chord([celery.fail.s(), add.s(2)], total.s())], total.s())
    outer = nested.on_error(celery.errback.s())()
    work(celery)
    with pytest.raises(KeyError):
        fanned.get(timeout=0)
    with pytest.raises(ChordError):
        celery.AsyncResult(outer.id).get(timeout=0)
    assert sorted(celery.ran) == [("add", 1, 0), ("add", 2, 0), ("errback", "ChordError")]


def test_a_failed_chord_raises_the_members_error_however_late_it_is_asked(celery, work):
    result = chord([celery.fail.s(), celery.add.s(1)], celery.total.s())()
    stale = result.parent.results[0]._get_task_meta

    def look_and_then_work():  # so that the parents are pending at the first look, and the body ends after it
        del result.parent.results[0]._get_task_meta
        return (stale(), work(celery))[0]

    result.parent.results[0]._get_task_meta = look_and_then_work
    with pytest.raises(KeyError):
        result.get(timeout=0)


def test_retention_removes_results_and_chords_but_waits_for_a_join(make_celery, work, app, database, sql):
    celery = make_celery(result_expires=0.001)

    def sweep():
        return [sweep_all(database, each.expired) for each in (values, gatherings)]

    app.queues.pause(handler="celery.chord_join")
    chord([celery.add.s(1), celery.add.s(2)], celery.total.s())()
    chord([celery.add.s(3), celery.add.s(4).set(countdown=3600)], celery.total.s())()
    work(celery)
    assert sweep() == [3, 0]
    app.queues.resume(handler="celery.chord_join")
    work(celery)
    sql.rows("UPDATE queuety_gatherings SET expires_at = expires_at - INTERVAL 1 HOUR")
    assert (celery.ran[-1], sweep()) == (("total", [1, 2]), [1, 3])
    assert sql.value("SELECT COUNT(*) FROM queuety_gathered_parts") == 1


def test_on_message_is_told_each_state_once(celery, work):
    result, told = celery.add.delay(1), []
    celery.backend.store_result(result.id, {"done": 1}, "PROGRESS")
    assert result.get(on_message=told.append, on_interval=lambda: work(celery), interval=0.06) == 1
    assert [each["status"] for each in told] == ["PROGRESS", "SUCCESS"]


def test_with_another_backend_canvases_work_too(make_celery, work):
    celery = make_celery(result_backend="cache+memory://")
    good = (celery.add.s(1) | chord([celery.add.s(1), celery.add.s(2)], celery.total.s()))()
    deleted = (celery.add.s(1).set(countdown=60) | celery.add.s())()
    deleted.parent.revoke()
    work(celery)
    assert (good.get(timeout=0), celery.AsyncResult(deleted.id).state) == (5, "REVOKED")


def test_a_chord_fails_if_its_join_does_in_a_task_class_of_the_apps(make_celery, work):
    celery = make_celery()

    class Picky(celery.Task):
        def before_start(self, *_):
            if self.name == "celery.chord_join":
                raise KeyError

    celery.Task = Picky
    result = chord([celery.add.s(1)], celery.total.s())()
    work(celery)
    assert result.state == "FAILURE"
