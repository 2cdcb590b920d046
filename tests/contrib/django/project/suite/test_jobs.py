from unittest.mock import patch

from asgiref.sync import sync_to_async
from django.core.cache import cache
from django.core.management import call_command
from django.core.management.base import CommandError
from django.db import connection
from django.test import TestCase, TransactionTestCase
from shop.models import Order

from queuety import testing
from queuety.contrib.django import app
from shop import jobs


def names():
    return sorted(Order.objects.values_list("name", flat=True))


class InATransaction(TestCase):
    def test_a_job_is_written_in_the_tests_transaction(self):
        job_id = jobs.place.options(unique=True, tags=["a"]).dispatch("one")
        assert jobs.place.options(unique=True).dispatch("one") == job_id
        with connection.cursor() as cursor:
            cursor.execute("SELECT id FROM queuety_jobs")
            assert list(cursor.fetchall()) == [(job_id,)]
        assert app.jobs.list() == []

    def test_plain_and_async_jobs_see_the_tests_rows_and_leave_its_transaction_open(self):
        Order.objects.create(name="one")
        testing.run(app, jobs.place, {"name": "two"})
        assert testing.run(app, jobs.count_orders).returned == 2
        assert (connection.in_atomic_block, names()) == (True, ["one", "two"])

    def test_a_job_uses_the_cache_that_the_test_has_patched(self):
        job = app.job(lambda: cache.get("a"), name="reads_the_cache")
        with patch.object(cache, "get", return_value=7):
            assert testing.run(app, job).returned == 7

    async def test_an_async_test_runs_an_async_job(self):
        await Order.objects.acreate(name="one")
        assert (await testing.arun(app, jobs.count_orders)).returned == 1


class Committed(TransactionTestCase):
    def setUp(self):
        assert app.jobs.list() == [], "the last test's jobs are gone"

    def test_a_plain_view(self):
        for name in ("lost", "kept"):
            self.client.get(f"/plain/{name}")
        assert (app.worker().flush(), names()) == (2, ["kept"] * 2)

    async def test_an_async_view(self):
        for name in ("lost", "kept", "bare"):
            await self.async_client.get(f"/async/{name}")
        assert await sync_to_async(app.worker(concurrency=2).flush)() == 4
        assert await sync_to_async(names)() == ["bare", "bare", "kept", "kept"]

    def test_call_command(self):
        job_id = jobs.place.dispatch("one")
        call_command("queuety", "cancel", str(job_id))
        assert app.jobs.get(job_id).status == "cancelled"
        with self.assertRaises(CommandError):
            call_command("queuety", "inspect", "0")
