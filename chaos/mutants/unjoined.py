"""The record that an atomic job or step is done is written after its transaction, and not in it."""

from chaos.bank.tenants import app

__all__ = ["app"]

app._transactions.joins = False
