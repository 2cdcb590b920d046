from urllib.parse import quote

from django.core.exceptions import ValidationError
from django.db import connection
from django.test import TestCase, TransactionTestCase

from orders.checkout import place_order
from orders.jobs import notify
from orders.models import Order
from queuety import testing
from shop.queue import app


class WithNoQueue(TestCase):
    def test_an_order_dispatches_its_notice(self):
        with testing.capture(app) as captured:
            order = place_order("ada@example.com")
        captured.assert_dispatched(notify, order_id=order.pk)

    def test_the_notice_confirms_the_order(self):
        order = Order.objects.create(email="ada@example.com")
        testing.run(app, notify, {"order_id": order.pk})
        self.assertTrue(Order.objects.get().confirmed)


class WithARealQueue(TransactionTestCase):
    def setUp(self):
        db = connection.settings_dict  # by now that of Django's test database
        url = f"mysql://{db['USER']}:{quote(db['PASSWORD'])}@{db['HOST']}:{db['PORT'] or 3306}/{db['NAME']}"
        self.queue = self.enterContext(testing.sandbox(app, url))

    def test_only_an_order_that_commits_has_jobs(self):
        with self.assertRaises(ValidationError):
            place_order("no address")
        place_order("ada@example.com")
        self.assertEqual(self.queue.flush(), 2)
        self.assertTrue(Order.objects.get(confirmed=True).invoiced)
