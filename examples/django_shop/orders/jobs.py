"""Jobs, which may have any of Queuety's options."""

from django.db.models import F

from orders.models import Account, Order
from queuety.contrib.django import app


@app.job(max_attempts=5, unique=True)
def confirm(order_id: int) -> None:
    Order.objects.filter(pk=order_id).update(confirmed=True)


@app.job(atomic=True)
def award_points(email: str, points: int) -> None:
    """No crash or retry awards them twice."""
    Account.objects.get_or_create(email=email)
    Account.objects.filter(email=email).update(points=F("points") + points)
