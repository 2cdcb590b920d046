from django.db import transaction

from billing.tasks import invoice
from orders.jobs import award_points, confirm
from orders.models import Order


@transaction.atomic
def place_order(email: str) -> Order:
    """The order, its jobs and its task are stored together, or not at all."""
    order = Order.objects.create(email=email)
    confirm.dispatch(order.pk)
    award_points.dispatch(email, 10)
    invoice.enqueue(order.pk)
    order.full_clean()
    return order
