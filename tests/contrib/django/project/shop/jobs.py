from asgiref.sync import sync_to_async
from django.db import connection, transaction

from queuety.contrib.django import app
from shop.journal import note, wait_for
from shop.models import Order


@app.job(max_attempts=1)
def query(until: str = "", sleep: float = 0) -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT CONNECTION_ID(), @@autocommit")
        number, autocommit = cursor.fetchone()
        note("start", connection=number, autocommit=autocommit)
        try:
            cursor.execute("SELECT SLEEP(%s)", [sleep])
        finally:
            note("slept")
    wait_for(until)
    note("end")


@app.job(max_attempts=1)
async def async_query(until: str = "") -> None:
    await sync_to_async(query.__wrapped__)(until)


@app.job(max_attempts=2, timeout=0.3)
async def overdue() -> None:
    await sync_to_async(query.__wrapped__)(sleep=0.7)


@app.job
def leak_a_transaction() -> None:
    transaction.atomic().__enter__()


@app.job
def place(name: str) -> None:
    Order.objects.create(name=name)


@app.job(store_result=True)
async def count_orders() -> int:
    return await Order.objects.acount()
