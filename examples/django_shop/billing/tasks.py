"""A task of Django's own API, which knows nothing of Queuety."""

from orders.models import Order

try:
    from django.tasks import task
except ImportError:  # before Django 6.0
    from django_tasks import task


@task
async def invoice(order_id: int) -> str:
    await Order.objects.filter(pk=order_id).aupdate(invoiced=True)
    return f"INV-{order_id}"
