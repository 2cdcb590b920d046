from django.core.exceptions import ValidationError
from django.test import TestCase, TransactionTestCase

from billing.tasks import invoice
from orders.checkout import place_order
from orders.jobs import confirm
from orders.models import Account, Order
from queuety import testing
from queuety.contrib.django import app


class WithNoWorker(TestCase):
    def test_an_order_dispatches_its_job_and_its_task(self):
        with testing.capture(app) as captured:
            order = place_order("ada@example.com")
        captured.assert_dispatched(confirm, order_id=order.pk)
        captured.assert_dispatched(invoice, args=[order.pk])

    def test_the_job_confirms_the_order(self):
        order = Order.objects.create(email="ada@example.com")
        testing.run(app, confirm, {"order_id": order.pk})
        self.assertTrue(Order.objects.get().confirmed)


class WithAWorker(TransactionTestCase):
    def test_only_an_order_that_commits_has_jobs(self):
        with self.assertRaises(ValidationError):
            place_order("no address")
        place_order("ada@example.com")
        self.assertEqual(app.worker().flush(), 3)
        self.assertEqual(Account.objects.get().points, 10)
        self.assertTrue(Order.objects.get(confirmed=True).invoiced)
