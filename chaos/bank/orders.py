"""The bank's durable jobs. Each step writes an act in its transaction, so the acts show what took effect."""

import asyncio
import secrets
from typing import Any

from sqlalchemy import TextClause, text

from chaos import terms as pools
from chaos.bank import terms
from chaos.bank.app import app
from queuety import Bury, current_job

__all__ = ["app"]

_job = app.job(max_attempts=pools.MANY_ATTEMPTS)
_atomic = app.job(max_attempts=pools.MANY_ATTEMPTS, atomic=True)
_PARCELS = [{"number": number} for number in range(1, terms.PARCELS + 1)]


def _act(order_id: int, name: str, value: str) -> TextClause:
    insert = text("INSERT INTO bank_acts (order_id, name, value) VALUES (:order, :name, :value)")
    return insert.bindparams(order=order_id, name=name, value=value)


def _do(name: str, value: str = "") -> tuple[int, str, str]:
    act = current_job().id, name, value or secrets.token_hex(4)
    current_job().connection.execute(_act(*act))
    return act


async def _ado(name: str, value: str = "") -> tuple[int, str, str]:
    act = current_job().id, name, value or secrets.token_hex(4)
    await current_job().connection.execute(_act(*act))
    return act


@_atomic
def undo(value: tuple[int, str, str]) -> None:
    order_id, name, done = value
    current_job().connection.execute(_act(order_id, f"undo {name}", done))


@_atomic
def parcel(order_id: int, number: int) -> int:
    current_job().connection.execute(_act(order_id, f"parcel {number}", ""))
    return number


@_job
def shipment(order_id: int) -> list[int]:
    return current_job().call_many("parcels", parcel, [each | {"order_id": order_id} for each in _PARCELS])


@app.job(store_result=True)
def order(is_declined: bool) -> list[Any]:
    job = current_job()
    job.once("reserve", lambda: _do("reserve"), atomic=True, undo=undo)
    job.sleep("think", terms.SLEEP_SECONDS)
    try:
        answer = job.wait_for("approved", terms.SIGNAL_SECONDS)
    except TimeoutError:
        answer = terms.TIMED_OUT
    job.once("charge", lambda: _do("charge"), atomic=True, undo=undo)
    job.once("answer", lambda: _do("answer", answer), atomic=True)
    return _concluded(answer, job.call("ship", shipment, job.id), is_declined)


@app.job(store_result=True)
async def order_async(is_declined: bool) -> list[Any]:
    job = current_job()
    await job.aonce("reserve", lambda: _ado("reserve"), atomic=True, undo=undo)

    async def approval() -> Any:
        try:
            return await job.await_for("approved", terms.SIGNAL_SECONDS)
        except TimeoutError:
            return terms.TIMED_OUT

    async with asyncio.TaskGroup() as tasks:
        answer = tasks.create_task(approval())
        shipped = tasks.create_task(job.acall("ship", shipment, job.id))
        await job.asleep("think", terms.SLEEP_SECONDS)
        await job.aonce("charge", lambda: _ado("charge"), atomic=True, undo=undo)
    await job.aonce("answer", lambda: _ado("answer", answer.result()), atomic=True)
    return _concluded(answer.result(), shipped.result(), is_declined)


def _concluded(answer: str, shipped: list[int], is_declined: bool) -> list[Any]:
    if is_declined:
        raise Bury("a planned refusal")
    return [answer, shipped]
