"""Workers go by the limits in the code, whatever has been set since."""

from chaos.bank.tenants import app
from queuety.limits.sql import group_states

__all__ = ["app"]

_decode = group_states.decode

group_states.decode = lambda text: _decode("".join(text.partition(";")[1:]))
