"""Steps are undone in the order in which they were done."""

from chaos.bank.tenants import app
from queuety.features.steps import sql

__all__ = ["app"]

_in_order = sql.in_order_of_undoing

sql.in_order_of_undoing = lambda records: _in_order(records)[::-1]
