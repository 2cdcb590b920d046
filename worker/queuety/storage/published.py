"""Which handlers are Python's, as far as the tables tell."""

from queuety.db.session import Session
from queuety.storage import workers


def handlers(db: Session) -> set[str]:
    """The folded names that a living worker can run, or a pool that may be at zero."""
    return {name for catalog in workers.current_catalogs(db) for name in catalog.handlers}
