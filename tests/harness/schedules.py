"""An app's schedules, as a pool that starts would register and tick them."""

from queuety.features.schedules.registration import Registrar, contents_of
from queuety.features.schedules.scheduler import Scheduler


def start_ticking(app):
    """Returns the function that ticks them once."""
    contents = contents_of(app._registry.schedules.values(), app._registry.keyring)
    registrar = Registrar(app._database, contents)
    while registrar.step():
        pass
    return Scheduler(app._database, contents, app._registry.keyring).step
