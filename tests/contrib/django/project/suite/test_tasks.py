"""The contract of Django's Tasks API."""

import sys
from datetime import datetime, timedelta

from asgiref.sync import sync_to_async
from django.db import connection
from django.test import TestCase, TransactionTestCase, override_settings
from django.utils import timezone
from shop.api import InvalidTask, exceptions, signals, tasks
from shop.models import Order
from shop.tasks import Declined, async_fail_until, echo, fail_until, misbehave, place, stubborn

from queuety import JobCancelled, PayloadError
from queuety.contrib.django import Backend, app
from shop import jobs


def work(concurrency=1):
    return app.worker(concurrency=concurrency).flush(["default", "mail"])


def of_job(job_id):
    return tasks.default_task_backend.get_result_of_job(job_id)


def finished(result):
    work()
    result.refresh()
    return result


class Enqueueing(TestCase):
    def test_what_it_supports(self):
        backend = tasks.default_task_backend
        assert backend.supports_defer and backend.supports_priority
        assert backend.supports_async_task and backend.supports_get_result

    def test_a_result_is_ready_and_found_before_the_commit(self):
        task, before = echo.using(priority=7, queue_name="mail"), timezone.now()
        result = task.enqueue(1, (2, b"three"), four={5: None})
        assert result == echo.get_result(result.id)
        assert (result.task, result.status, result.backend) == (task, "READY", "default")
        assert (result.args, result.kwargs) == ([1, [2, "three"]], {"four": {"5": None}})
        assert (result.started_at, result.finished_at, result.attempts, result.errors) == (None, None, 0, [])
        assert isinstance(result.id, str) and before <= result.enqueued_at <= timezone.now()
        with self.assertRaisesMessage(ValueError, "not finished"):
            _ = result.return_value

    def test_only_a_tasks_own_id_has_a_result(self):
        for wrong in ("0", "-1", "nonsense", "", "9" * 40, str(jobs.place.dispatch("a job"))):
            with self.assertRaises(exceptions.TaskResultDoesNotExist):
                tasks.default_task_backend.get_result(wrong)
        with self.assertRaises(exceptions.TaskResultMismatch):
            place.get_result(echo.enqueue().id)

    def test_an_id_cannot_be_guessed(self):
        result, other, dispatched = echo.enqueue(), echo.enqueue(), of_job(app.dispatch(echo))
        token = other.id.partition("-")[2]
        for found in (result, dispatched):
            assert 32 < len(found.id) < 64 and echo.get_result(f"{found.id}") == found
            for wrong in (str(int(found.id)), f"{int(found.id)}-{token}", found.id[:-1], f"{found.id}é"):
                with self.assertRaises(exceptions.TaskResultDoesNotExist):
                    echo.get_result(wrong)
        assert of_job(int(result.id)) == result
        assert echo.enqueue(result.id).args == [result.id]
        jobs.place.dispatch(result.id)

    def test_what_is_invalid(self):
        for options in ({"queue_name": "nope"}, {"priority": 101}, {"run_after": datetime.now()}):
            with self.assertRaises(InvalidTask):
                echo.using(**options)
        with self.assertRaises(InvalidTask):
            tasks.task(lambda: None)
        with self.assertRaises(TypeError):
            echo.enqueue(timezone.now())
        with self.assertRaises(ValueError):
            echo.enqueue(float("nan"))


class Running(TransactionTestCase):
    def listen(self):
        heard = []
        for name in ("enqueued", "started", "finished"):

            def hear(sender, task_result, name=name, **_):
                assert sender is Backend
                Order.objects.count()
                heard.append((name, task_result.status, task_result.attempts, sys.exc_info()[0]))

            signal = getattr(signals, f"task_{name}")
            signal.connect(hear, weak=False)
            self.addCleanup(signal.disconnect, hear)
        return heard

    def test_a_task_that_is_dispatched_as_a_schedule_does_has_the_attempts_of_its_backend(self):
        job_id = app.dispatch(stubborn)
        once = stubborn.using(backend="default").enqueue()
        work()
        assert (app.jobs.get(job_id).attempts, finished(once).attempts) == (3, 1)

    def test_arguments_outside_kwargs_are_refused(self):
        for target in echo, echo.module_path:
            with self.assertRaisesRegex(PayloadError, "unknown field days"):
                app.dispatch(target, {"days": 7})
        job_id = app.dispatch(echo)
        with connection.cursor() as cursor:  # as a program without the task's code would store it
            cursor.execute("UPDATE queuety_jobs SET payload = %s", ['{"days": 7}'])
        result = finished(of_job(job_id))
        assert result.status == "FAILED"
        assert "unknown field days" in result.errors[0].traceback

    def test_a_stored_task_outlasts_its_queues_place_in_the_settings(self):
        result = echo.using(queue_name="mail").enqueue(1)
        with override_settings(TASKS={"default": {"BACKEND": "queuety.contrib.django.Backend"}}):
            assert (finished(result).status, result.task.queue_name) == ("SUCCESSFUL", "mail")

    def test_a_transaction_that_a_job_leaves_open_is_logged(self):
        app.job(lambda: connection.set_autocommit(False), name="leaves_open").dispatch()
        with self.assertLogs("queuety", "WARNING") as logged:
            work()
        assert "left a transaction open on 'default'" in logged.output[0]

    def test_a_success(self):
        heard = self.listen()
        result = finished(echo.enqueue(1, context="é☕"))
        assert (result.status, result.return_value) == ("SUCCESSFUL", [[1], {"context": "é☕"}])
        assert (result.attempts, result.errors, result.last_attempted_at) == (1, [], result.started_at)
        assert result.enqueued_at < result.started_at <= result.finished_at <= timezone.now()
        assert heard == [
            ("enqueued", "READY", 0, None),
            ("started", "RUNNING", 1, None),
            ("finished", "SUCCESSFUL", 1, None),
        ]

    def test_a_failure_is_final_by_default(self):
        heard = self.listen()
        result = finished(fail_until.enqueue(2))
        (error,) = result.errors
        assert (result.status, result.attempts, error.exception_class) == ("FAILED", 1, Declined)
        assert error.traceback.startswith("Traceback") and error.traceback.endswith("Declined: attempt 1\n")
        assert result.enqueued_at < result.started_at <= result.finished_at <= timezone.now()
        assert heard[1:] == [("started", "RUNNING", 1, None), ("finished", "FAILED", 1, Declined)]

    def test_retries_count_attempts_and_keep_errors(self):
        heard = self.listen()
        for task, concurrency in ((fail_until, 1), (async_fail_until, 2)):
            heard.clear()
            result = task.using(backend="patient").enqueue(3)
            work(concurrency)
            result.refresh()
            seen = {"id": result.id, "status": "RUNNING", "workers": result.worker_ids, "errors": 2}
            assert (result.return_value, result.attempts, result.backend) == (seen, 3, "patient")
            assert "unknown" not in result.worker_ids
            assert [error.traceback[-2] for error in result.errors] == ["1", "2"]
            assert result.enqueued_at <= result.started_at < result.last_attempted_at <= result.finished_at
            assert [name for name, *_ in heard] == ["enqueued", "started", "started", "started", "finished"]

    def test_a_retry_by_hand_is_one_more_attempt(self):
        result = finished(fail_until.enqueue(2))
        app.jobs.retry(int(result.id))
        result.refresh()
        assert (result.status, result.attempts, result.finished_at) == ("READY", 1, None)
        assert (finished(result).status, result.attempts, len(result.errors)) == ("SUCCESSFUL", 2, 1)

    def test_an_exit_or_a_value_that_cannot_be_stored_fails(self):
        heard = self.listen()
        results = [misbehave.enqueue(how) for how in ("exit", "object", "huge")]
        kinds = [finished(result).errors[0].exception_class.__name__ for result in results]
        assert kinds == ["SystemExit", "TypeError", "Unstorable"]
        assert [status for name, status, *_ in heard if name == "finished"] == ["FAILED"] * 3

    def test_a_failure_outlasts_its_log(self):
        result = finished(fail_until.enqueue(2))
        with connection.cursor() as cursor:
            cursor.execute("DELETE FROM queuety_logs")
        result.refresh()
        assert (result.attempts, len(result.errors)) == (1, 1) and "attempt 1" in result.errors[0].traceback

    def test_a_cancelled_task_has_failed(self):
        app.jobs.cancel(int((result := echo.enqueue()).id))
        result.refresh()
        assert (result.status, result.attempts, result.errors[0].exception_class) == (
            "FAILED",
            0,
            JobCancelled,
        )

    def test_higher_priorities_go_first(self):
        place.using(priority=-1).enqueue("-1")
        jobs.place.dispatch("older job")
        for priority in (0, 1, 10, 50):
            place.using(priority=priority).enqueue(str(priority))
        jobs.place.dispatch("newer job")
        work()
        names = [order.name for order in Order.objects.order_by("pk")]
        assert names == ["50", "10", "1", "older job", "0", "newer job", "-1"]

    def test_what_version_0_2_has_stored_keeps_its_id_and_its_priority(self):
        enqueued = {"args": [1], "priority": 0, "enqueued_at": "2026-01-02T03:04:05Z"}
        ids = [str(app.dispatch(fail_until, each, priority="normal")) for each in (enqueued, {"args": [1]})]
        with connection.cursor() as cursor:
            cursor.execute("UPDATE queuety_jobs SET nonce = NULL")
        results = [finished(fail_until.get_result(each)) for each in ids]
        assert [(each.id, each.task.priority) for each in results] == [(each, 0) for each in ids]
        assert results[0].return_value["id"] == ids[0]

    def test_a_dispatched_task_finds_itself_by_the_id_in_its_context(self):
        result = finished(of_job(app.dispatch(fail_until, {"args": [1]})))
        assert result.return_value["id"] == result.id

    def test_run_after(self):
        for use_tz in (True, False):
            with override_settings(USE_TZ=use_tz):
                now = timezone.now()
                later = echo.using(run_after=now + timedelta(minutes=5)).enqueue()
                due = echo.using(run_after=now - timedelta(minutes=5)).enqueue()
                assert (finished(later).status, finished(due).status) == ("READY", "SUCCESSFUL")
                assert echo.get_result(later.id).task.run_after == now + timedelta(minutes=5)
                assert now <= due.finished_at <= timezone.now()

    async def test_the_async_forms(self):
        heard = self.listen()
        result = await place.aenqueue("one")
        await sync_to_async(work)(2)
        await result.arefresh()
        assert result == await place.aget_result(result.id)
        assert (await Order.objects.aget(pk=result.return_value)).name == "one"
        assert [status for _, status, *_ in heard] == ["READY", "RUNNING", "SUCCESSFUL"]

    def test_a_row_that_only_names_the_task_runs_it(self):
        job_id = app.dispatch(echo.module_path, {"kwargs": {"a": 1}})
        assert finished(of_job(job_id)).return_value == [[], {"a": 1}]
